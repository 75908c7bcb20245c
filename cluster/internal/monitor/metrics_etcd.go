package monitor

import "github.com/millrace-mq/millrace/cluster/internal/meta"

var (
	liveVotersDesc   = newMetricDesc("cluster_live_voters", "Live brokers whose embedded etcd member votes.")
	metadataRoleDesc = newMetricDesc("metadata_role", "This broker's part in the embedded etcd.", "role")

	etcdHasLeaderDesc     = newMetricDesc("etcd_has_leader", "Whether this broker's etcd member knows a leader.")
	etcdIsLeaderDesc      = newMetricDesc("etcd_is_leader", "Whether this broker's etcd member is the leader.")
	etcdLeaderChangesDesc = newMetricDesc("etcd_leader_changes_total", "Changes of leader that this broker's etcd member has seen.")
	etcdSizeDesc          = newMetricDesc("etcd_size_bytes", "Size of the database file of this broker's etcd member.")
	etcdInUseDesc         = newMetricDesc("etcd_in_use_bytes", "The part of that file that holds keys and their history.")
	etcdQuotaDesc         = newMetricDesc("etcd_quota_bytes", "Size of that file at which etcd stops taking writes.")
	etcdAlarmDesc         = newMetricDesc("etcd_space_alarm", "Whether the embedded etcd refuses writes because a member has reached its quota.")
	etcdDefragsDesc       = newMetricDesc("etcd_defragmentations_total", "Times that this broker's etcd member has rewritten its file.")
)

func countLiveVoters(status Status) (voters int64) {
	for _, b := range status.Brokers {
		if b.Alive && b.MetadataRole == string(meta.RoleVoter) {
			voters++
		}
	}
	return voters
}

func (e *Exporter) collectEmbeddedEtcd(out scrape) {
	out.gauge(metadataRoleDesc, 1, string(e.from.Health.metadataRole(e.from.Health.member.ID)))
	stats, running := e.from.EtcdStats()
	if !running {
		return
	}
	out.boolGauge(etcdHasLeaderDesc, stats.HasLeader)
	out.boolGauge(etcdIsLeaderDesc, stats.IsLeader)
	out.counter(etcdLeaderChangesDesc, stats.LeaderChanges)
	out.gauge(etcdSizeDesc, stats.SizeBytes)
	out.gauge(etcdInUseDesc, stats.InUseBytes)
	out.gauge(etcdQuotaDesc, stats.QuotaBytes)
	out.boolGauge(etcdAlarmDesc, stats.Alarm)
	out.counter(etcdDefragsDesc, stats.Defragmentations)
}
