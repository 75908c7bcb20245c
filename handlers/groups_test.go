package handlers

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/output"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// poll sends a poll to the group, which is given as a URL path. Each field is a JSON member
// such as `"limit":1`.
func (g testServer) poll(group string, fields ...string) openapi.PollReply {
	g.Helper()
	return as[openapi.PollReply](g.post(group+"/poll", "{"+strings.Join(fields, ",")+"}"))
}

// ackField returns the JSON member that acknowledges the reply in the next request.
func ackField(reply openapi.PollReply) string { return fmt.Sprintf(`"ack":%q`, reply.Ack) }

func (g testServer) committed(group string) []int64 {
	g.Helper()
	return endpoint.Map(as[openapi.Group](g.get(group)).Partitions, func(p openapi.GroupPartition) int64 { return p.CommittedOffset })
}

func (g testServer) reset(group, body string) testReply {
	g.Helper()
	return g.call(http.MethodPut, group+"/offsets", body)
}

func TestPollWithNoBodyUsesTheDefaultGroupAndMember(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":2`)
	g.put(topic, 1, "1 2 3")
	first := as[openapi.PollReply](g.post(topic+"/poll", ""))
	equal(t, []any{first.Member, first.Partitions, valuesOf(first.Records)}, []any{"default", []int{0, 1}, "1 2 3"})

	empty := g.poll(topic+"/groups/default", ackField(first))
	if len(empty.Records) > 0 || empty.Ack == "" {
		t.Fatalf("after the ack comes %+v", empty)
	}
	g.put(topic, 0, "4")
	body := regexp.MustCompile(`:\d{13}\b`).ReplaceAllString(g.get(topic+"/groups/default").body, ":TIME")
	equal(t, body, `{"group":"default","topic":"`+strings.TrimPrefix(topic, "/v1/topics/")+`","lag":1,`+
		`"members":[{"member":"default","partitions":[0,1]}],"partitions":[`+
		`{"partition":0,"member":"default","committed_offset":0,"end_offset":1,"lag":1,"oldest_unread":TIME,"last_commit":null},`+
		`{"partition":1,"member":"default","committed_offset":3,"end_offset":3,"lag":0,"oldest_unread":null,"last_commit":TIME}],`+
		`"oldest_unread":TIME,"last_commit":TIME}`+"\n")
}

func TestGroupStartsAtTheStartFieldOfItsFirstPoll(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	g.post(topic+"/records", envelope(`{"value":1,"timestamp":1000}`, `{"value":2,"timestamp":2000}`, `{"value":3,"timestamp":1500}`)).is(http.StatusOK)
	for i, c := range [][2]string{
		{`null`, "1 2 3"}, {`"earliest"`, "1 2 3"}, {`"latest"`, ""}, {`1001`, "2 3"}, {`"2000"`, "2 3"}, {`"1970-01-01T00:00:02Z"`, "2 3"}, {`2001`, ""},
	} {
		group := fmt.Sprint(topic, "/groups/g", i)
		equal(t, valuesOf(g.poll(group, `"start":`+c[0]).Records), c[1])
		equal(t, valuesOf(g.poll(group, `"start":"earliest"`).Records), c[1])
	}

	g.call(http.MethodPatch, topic, `{"partitions":2}`).is(http.StatusOK)
	g.put(topic, 1, `"added"`)
	equal(t, valuesOf(g.poll(topic+"/groups/g2", `"start":"latest"`).Records), `"added"`)
}

func TestAckCoversOnlyTheRecordsThatFitInTheReply(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":2`)
	g.put(topic, 0, "1 2 "+quoted(5000))
	g.put(topic, 1, quoted(5000))
	var sizes []int
	for reply := g.poll(topic, `"max_bytes":1000`); len(reply.Records) > 0; reply = g.poll(topic, `"max_bytes":1000`, ackField(reply)) {
		sizes = append(sizes, len(reply.Records))
	}
	equal(t, sizes, []int{2, 1, 1})
}

func TestBusyPartitionsDoNotStarveOthersAcrossPolls(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":3`)
	for p := range 3 {
		g.put(topic, p, strings.Repeat(fmt.Sprint(p, " "), 10))
	}
	styles := map[string]func(group string, last openapi.PollReply) openapi.PollReply{
		"ack-in-poll": func(group string, last openapi.PollReply) openapi.PollReply {
			return g.poll(group, `"limit":1`, ackField(last))
		},
		"auto-ack": func(group string, _ openapi.PollReply) openapi.PollReply {
			return g.poll(group, `"limit":1,"auto_ack":true`)
		},
		"ack-apart": func(group string, _ openapi.PollReply) openapi.PollReply {
			reply := g.poll(group, `"limit":1`)
			g.post(group+"/ack", "{"+ackField(reply)+"}").is(http.StatusNoContent)
			return reply
		},
	}
	for name, next := range styles {
		var reply openapi.PollReply
		var all []openapi.Record
		for range 6 {
			reply = next(topic+"/groups/"+name, reply)
			all = append(all, reply.Records...)
		}
		equal(t, name+": "+valuesOf(all), name+": 0 1 2 0 1 2")
	}
}

func TestReplyCoversAtMostAHundredPartitionsAndTheRestComeNext(t *testing.T) {
	g := newTestServer(t, Config{})
	const partitions = 130
	topic := g.topic(fmt.Sprint(`"partitions":`, partitions))
	var records []string
	for p := range partitions {
		records = append(records, fmt.Sprintf(`{"partition":%d,"value":0}`, p))
	}
	var reply openapi.PollReply
	for _, first := range []int{0, 100, 70} {
		g.post(topic+"/records", envelope(records...)).is(http.StatusOK)
		reply = g.poll(topic, `"limit":10000`, ackField(reply))
		covered := map[int]bool{}
		for _, r := range reply.Records {
			covered[r.Partition] = true
		}
		equal(t, []int{len(reply.Partitions), len(covered), reply.Records[0].Partition}, []int{partitions, cluster.MaxPollPartitions, first})
	}
}

func TestAutoAckCommitsALargeReplyBeforeItsFirstByte(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	for range 24 {
		g.put(topic, 0, quoted(2*output.FlushBytes))
	}
	response := g.open(http.MethodPost, topic+"/poll", `{"auto_ack":true,"max_bytes":60000000}`, "Accept-Encoding: identity")
	equal(t, g.committed(topic+"/groups/default"), []int64{24})
	equal(t, response.Body.Close(), nil)
}

func TestLargeReplySendsNothingThatItsCommitDoesNotConfirm(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	group := topic + "/groups/g"
	for range 4 {
		g.put(topic, 0, quoted(output.FlushBytes))
	}
	offsets := func(reply openapi.PollReply) []int64 {
		return endpoint.Map(reply.Records, func(r openapi.Record) int64 { return r.Offset })
	}
	reply := g.poll(group, `"limit":1`)
	reply = g.poll(group, `"limit":1`, ackField(reply))
	equal(t, offsets(reply), []int64{1})

	g.reset(group, `{"to":"earliest"}`).is(http.StatusOK)
	reply = g.poll(group, `"limit":2`, ackField(reply))
	equal(t, []any{offsets(reply), reply.Rejected}, []any{[]int64{0, 1}, []int{0}})

	g.poll(group, `"limit":1`)
	g.post(group+"/poll", "{"+ackField(reply)+"}").fails(apierr.MemberReplaced)
}

func TestPollReportsRecordsThatRetentionRemoved(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"segment_bytes":4096`)
	reply := g.poll(topic)
	g.put(topic, 0, quoted(5000))
	g.call(http.MethodPatch, topic, `{"retention":"1ms"}`).is(http.StatusOK)
	g.eventually("retention has removed the record", func() bool {
		return *as[openapi.Partition](g.get(topic + "/partitions/0")).StartOffset == 1
	})
	equal(t, *as[openapi.Group](g.get(topic + "/groups/default")).Lag, 0)
	reply = g.poll(topic, ackField(reply))
	equal(t, reply.Skipped, []openapi.SkippedRange{{Partition: 0, From: 0, To: 1}})
	equal(t, g.poll(topic, ackField(reply)).Skipped, nil)
	equal(t, g.poll(topic+"/groups/new").Skipped, nil)
}

func TestResetReportsOffsetsBeforeAndAfter(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":2`)
	group := topic + "/groups/g"
	g.put(topic, 0, "1 2 3")
	g.put(topic, 1, "4")
	equal(t, g.reset(group, `{"offsets":{"0":2},"dry_run":true}`).body, `{"dry_run":true,"partitions":[{"partition":0,"before":null,"after":2,"replayed":0,"skipped":0}]}`+"\n")
	g.get(group).fails(apierr.GroupNotFound)
	g.reset(group, `{"offsets":{"0":2}}`).is(http.StatusOK)
	equal(t, g.committed(group), []int64{2, 0})

	want := []openapi.OffsetChange{{Partition: 0, Before: new(int64(2)), After: 3, Skipped: 1}, {Partition: 1, Before: new(int64(0)), After: 1, Skipped: 1}}
	equal(t, as[openapi.ResetReply](g.reset(group, `{"to":"latest","dry_run":true}`)).Partitions, want)
	equal(t, as[openapi.ResetReply](g.reset(group, `{"to":"latest"}`)).Partitions, want)
	equal(t, as[openapi.ResetReply](g.reset(group, `{"offsets":{"0":1},"dry_run":true}`)).Partitions, []openapi.OffsetChange{{Before: new(int64(3)), After: 1, Replayed: 2}})
	equal(t, *g.reset(group, `{"offsets":{"0":0,"1":2}}`).fails(apierr.OffsetOutOfRange, "partition 1").EndOffset, 1)
	g.reset(group, `{"offsets":{"0":null,"1":0}}`).is(http.StatusOK)
	equal(t, g.committed(group), []int64{3, 0})
}

func TestStaleAckListsWhatWasRejectedAndCommitsTheRest(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":2`)
	group := topic + "/groups/g"
	g.put(topic, 0, "1")
	g.put(topic, 1, "2")
	reply := g.poll(group)
	g.reset(group, `{"offsets":{"1":0}}`).is(http.StatusOK)
	equal(t, g.post(group+"/ack", "{"+ackField(reply)+"}").fails(apierr.StaleAck).Rejected, []int{1})
	equal(t, g.committed(group), []int64{1, 0})
	reply = g.poll(group, ackField(reply))
	equal(t, []any{reply.Rejected, valuesOf(reply.Records)}, []any{[]int{1}, "2"})
}

func TestHeartbeatLeaveAndDelete(t *testing.T) {
	g := newTestServer(t, Config{})
	group := g.topic() + "/groups/g"
	g.poll(group)
	g.post(group+"/heartbeat", "").is(http.StatusNoContent)
	for range 2 {
		g.call(http.MethodDelete, group+"/members/default", "").is(http.StatusNoContent)
	}
	g.post(group+"/heartbeat", "").fails(apierr.MemberExpired)
	equal(t, as[openapi.Group](g.get(group)).Members, []openapi.GroupMember{})
	g.call(http.MethodDelete, group, "").is(http.StatusNoContent)
	g.call(http.MethodDelete, group, "").fails(apierr.GroupNotFound)
	g.call(http.MethodDelete, group+"/members/default", "").fails(apierr.GroupNotFound)
}

func TestReplacedWorkerLearnsItFromAHeartbeatAndCannotRemoveItsSuccessor(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	group := topic + "/groups/g"
	heartbeat := func(as openapi.PollReply) testReply { return g.post(group+"/heartbeat", "{"+ackField(as)+"}") }
	leave := func(as openapi.PollReply) testReply {
		return g.call(http.MethodDelete, group+"/members/default?ack="+as.Ack, "")
	}
	g.put(topic, 0, "1")
	first := g.poll(group)
	heartbeat(first).is(http.StatusNoContent)

	second := g.poll(group)
	heartbeat(first).fails(apierr.MemberReplaced)
	leave(first).fails(apierr.MemberReplaced)
	heartbeat(second).is(http.StatusNoContent)
	g.post(group+"/heartbeat", `{"member":"other",`+ackField(second)+"}").fails(apierr.InvalidRequest, `not "other"`)
	leave(openapi.PollReply{Ack: second.Ack[1:]}).fails(apierr.InvalidRequest, "cut short")

	for range 2 {
		leave(second).is(http.StatusNoContent)
	}
	heartbeat(second).fails(apierr.MemberExpired)
	heartbeat(first).fails(apierr.MemberReplaced)
	equal(t, g.committed(group), []int64{0})
}

func TestGroupsAreListedInPages(t *testing.T) {
	t.Parallel()
	g, _ := testServerWithOwnBroker(t, cluster.Config{DataDir: t.TempDir()})
	equal(t, g.get("/v1/groups").body, `{"groups":[]}`+"\n")
	for _, topic := range []string{"a", "a-1", "none", "z"} {
		g.put(g.namedTopic(topic), 0, "1 2")
	}
	for _, group := range []string{"z/groups/g", "a/groups/g.1", "a-1/groups/g", "a/groups/g"} {
		g.poll("/v1/topics/" + group)
	}
	for path, want := range map[string][]string{"/v1/groups": {"a/g", "a/g.1", "a-1/g", "z/g"}, "/v1/topics/a/groups": {"a/g", "a/g.1"}} {
		var got []string
		for after, more := "", true; more; more = after != "" {
			list := as[openapi.GroupList](g.get(path + "?limit=1&after=" + after))
			equal(t, []int64{int64(len(list.Groups)), int64(list.Groups[0].MemberCount), *list.Groups[0].Lag}, []int64{1, 1, 2})
			got, after = append(got, list.Groups[0].Topic+"/"+list.Groups[0].Group), list.Next
		}
		equal(t, got, want)
	}
}

func TestDrainEndsAWaitingPoll(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic()
	go func() {
		g.eventually("the poll has arrived", func() bool { return g.serving.Load() > 0 })
		g.server.Drain()
	}()
	g.web.Client().Timeout = testTimeout
	if reply := g.poll(topic, `"wait":"60s"`); reply.Ack == "" {
		t.Fatalf("%+v", reply)
	}
}

func TestBadGroupRequestsNameTheirFault(t *testing.T) {
	g := newTestServer(t, Config{})
	topic := g.topic(`"partitions":2`)
	group := topic + "/groups/g"
	g.put(topic, 0, "1")
	ack := ackField(g.poll(group))
	for _, c := range []struct {
		route, body, word string
		code              apierr.Code
	}{
		{route: "g/poll", body: `{"wait":30}`, word: `"30s"`},
		{route: "g/poll", body: `{"wait":"30"}`, word: `"30s"`},
		{route: "g/poll", body: `{"wait":"61s"}`, word: "60s"},
		{route: "g/poll", body: `{"session_timeout":"0s"}`, word: "from 2s"},
		{route: "g/poll", body: `{"session_timeout":"61m"}`, word: "3600s"},
		{route: "g/poll", body: `{"limit":0}`, word: "limit must be at least 1"},
		{route: "g/poll", body: `{"limit":100001}`, word: "100000"},
		{route: "g/poll", body: `{"max_bytes":1e3}`, word: "max_bytes must be a whole number"},
		{route: "g/poll", body: `{"start":"first"}`, word: `"earliest"`},
		{route: "g/poll", body: `{"start":true}`, word: `"earliest"`},
		{route: "g/poll", body: `{"timeout":"1s"}`, word: `"timeout"`},
		{route: "g/poll", body: `{"member":"a/b"}`, word: `member "a/b"`},
		{route: "g/poll", body: `{"ack":"null"}`, word: "ack is cut short"},
		{route: "g/poll", body: `{"member":"other",` + ack + `}`, word: `member "default"`},
		{route: "other/poll", body: `{` + ack + `}`, word: `group "other"`},
		{route: "_index/poll", word: `group "_index"`},
		{route: "a%2Fb/poll", word: `group "a/b"`},
		{route: "g/ack", word: "ack is required"},
		{route: "g/ack", body: `{"offsets":{"x":1},` + ack + `}`, word: `{"0":5}`},
		{route: "g/ack", body: `{"offsets":{"0":1,"00":0},` + ack + `}`, word: `{"0":5}`},
		{route: "g/ack", body: `{"offsets":{"0":-1},` + ack + `}`, word: "at least 0"},
		{route: "g/ack", body: `{"offsets":{"1":1},` + ack + `}`, word: "delivered nothing", code: apierr.OffsetOutOfRange},
		{route: "g/ack", body: `{"offsets":{"2":1},` + ack + `}`, word: "no partition 2", code: apierr.PartitionNotFound},
	} {
		g.post(topic+"/groups/"+c.route, c.body).fails(cmp.Or(c.code, apierr.InvalidRequest), c.word)
	}
	g.reset(group, `{"offsets":{"-1":0}}`).fails(apierr.InvalidRequest, "at least 0, not -1")
	g.reset(group, ``).fails(apierr.InvalidRequest, "either")
	g.reset(group, `{"to":"latest","offsets":{"0":0}}`).fails(apierr.InvalidRequest, "either")
	equal(t, g.committed(group), []int64{0, 0})

	g.recreateTopic(topic)
	g.get(group).fails(apierr.GroupNotFound)
	g.post(group+"/poll", "{"+ack+"}").fails(apierr.TopicReplaced)
}
