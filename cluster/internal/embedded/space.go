package embedded

import "time"

const (
	// DefaultQuotaBytes is the size of a member's database file at which etcd stops taking writes.
	DefaultQuotaBytes = 2 << 30
	// MinQuotaBytes leaves room for etcd's largest request in the last tenth of the quota.
	MinQuotaBytes = 16 << 20

	// briefDefragBytes is the most data that a member copies in a defragmentation that is not urgent.
	// The member applies nothing while it copies, and an only voter cannot renew leases either.
	briefDefragBytes = 8 << 20
	// compactionPatience is how long an alarm lasts before a member defragments a file that is mostly
	// in use. Until then, a compaction may still leave much less to copy.
	compactionPatience = 2 * earlyCompactionInterval

	// These are the least times between two rounds of the same work on one member.
	earlyCompactionInterval = 5 * time.Second
	routineDefragInterval   = 10 * time.Minute
	urgentDefragInterval    = 2 * time.Second
)

// Space describes a member's database file. Its methods decide what the member's upkeep does.
type Space struct {
	// SizeBytes is the size that counts against the quota. It includes free pages, which etcd reuses.
	// Compaction frees pages, but only a defragmentation shrinks the file.
	SizeBytes  int64
	InUseBytes int64
	QuotaBytes int64
	// Alarm is true while etcd refuses writes because some member has reached its quota.
	Alarm bool
}

func (s Space) nearQuota() bool { return s.SizeBytes >= s.QuotaBytes/10*9 }

// needsEarlyCompaction reports whether history grows too fast for etcd's compaction once a minute.
func (s Space) needsEarlyCompaction() bool { return s.InUseBytes > s.QuotaBytes/2 || s.Alarm }

// needsDefrag reports whether a defragmentation pays, given the time since the previous one. alarmAge is
// the time since the first alarm that found this file near its quota, or 0 if there has been none.
func (s Space) needsDefrag(sinceLast, alarmAge time.Duration) bool {
	mostlyFree := s.InUseBytes <= s.SizeBytes/4
	brief := mostlyFree && s.InUseBytes <= briefDefragBytes
	switch {
	case s.SizeBytes-s.InUseBytes < s.QuotaBytes/16:
		return false
	case s.nearQuota():
		// While the file has free pages it does not grow, so a long pause can wait for the alarm.
		return (brief || mostlyFree && alarmAge > 0 || alarmAge >= compactionPatience) && sinceLast >= urgentDefragInterval
	}
	return brief && sinceLast >= routineDefragInterval
}
