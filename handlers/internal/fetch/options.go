package fetch

import (
	"context"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/cursor"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/query"
	"github.com/millrace-mq/millrace/handlers/internal/reply"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

var typeOfFormat = map[string]string{"json": endpoint.TypeJSON, "ndjson": endpoint.TypeNDJSON, "sse": endpoint.TypeEvents}

// request holds the options of a fetch from one partition or from a whole topic.
type request struct {
	topic cluster.Topic
	// partition is the partition to read. It is 0 for a fetch from a whole topic.
	partition   int
	replyType   string
	follow      bool
	wait        time.Duration
	readOptions cluster.ReadOptions

	// expression is the text of the filter, or nil if there is no filter.
	expression *string
	// filter is the compiled expression. compileFilter sets it.
	filter *cluster.Filter

	// The fetch starts at cursor if that is set. Otherwise the partitions listed in offsets
	// start there, and all others start at offset.
	cursor  string
	offsets map[int64]int64
	offset  startOffset
}

// startOffset says where a fetch starts. If fromEnd is set, that is n records before the end.
// Otherwise n is an offset or cluster.Earliest.
type startOffset struct {
	n       int64
	fromEnd bool
}

var earliest = startOffset{n: cluster.Earliest}

// parseRequest reads the options that both fetch routes accept. It reports bad options through
// q.
func (a *API) parseRequest(r *http.Request, q *query.Query) *request {
	limits := &a.Limits
	f := &request{offset: offsetOption(q), replyType: ReplyType(r, q)}
	if f.replyType == endpoint.TypeEvents {
		q.String(endpoint.TokenParameter) // This only marks the parameter as known. The router checks the token.
	}
	maxRecords, maxBytes := int64(math.MaxInt64), int64(math.MaxInt64)
	records, bytes := maxRecords, maxBytes
	if !f.isStream() {
		maxRecords, maxBytes = int64(limits.FetchRecords), limits.FetchBytes
		records, bytes = min(endpoint.DefaultFetchRecords, maxRecords), min(endpoint.DefaultFetchBytes, maxBytes)
	}
	f.readOptions = cluster.ReadOptions{
		MaxRecords: int(q.Int("limit", records, 1, maxRecords)),
		MaxBytes:   int(q.Int("max_bytes", bytes, 1, maxBytes)),
		Window:     store.Window{Since: q.Time("since", store.AllTime.Since), Until: q.Time("until", store.AllTime.Until)},
		Hold:       endpoint.LeaderWait,
	}
	if window := f.readOptions.Window; window.Since > window.Until {
		q.Failf("since (%d) is later than until (%d)", window.Since, window.Until)
	}
	if text, given := q.Lookup("filter"); given {
		f.expression = new(text)
	}
	f.wait = q.Duration("wait", 0, 0, limits.Wait)
	switch f.follow = q.Bool("follow", f.replyType == endpoint.TypeEvents); {
	case f.follow && !f.isStream():
		q.Failf("follow needs a stream; add format=ndjson or format=sse, or use wait")
	case !f.follow && f.replyType == endpoint.TypeEvents:
		q.Failf("an event stream always follows the log; use format=ndjson to stop at the end")
	}
	return f
}

func (f *request) compileFilter() (err error) {
	if f.expression != nil {
		f.filter, err = cluster.CompileFilter(*f.expression)
		f.readOptions.Filter = f.filter
	}
	return err
}

// filterErrorCount returns the number of records on which the filter failed, or nil if there is no
// filter.
func (f *request) filterErrorCount() *int {
	if f.filter == nil {
		return nil
	}
	return new(f.filter.Errors())
}

// ReplyType returns the media type that a fetch asks for. The format parameter takes
// precedence over the Accept header.
func ReplyType(r *http.Request, q *query.Query) string {
	if format := q.OneOf("format", "json", "ndjson", "sse"); format != "" {
		return typeOfFormat[format]
	}
	return reply.PreferredOffer(r.Header["Accept"], endpoint.TypeJSON, endpoint.TypeNDJSON, endpoint.TypeEvents)
}

func (f *request) isStream() bool {
	return f.replyType == endpoint.TypeNDJSON || f.replyType == endpoint.TypeEvents
}

func offsetOption(q *query.Query) startOffset {
	switch text, given := q.Lookup("offset"); {
	case !given || text == "earliest":
		return earliest
	case text == "latest":
		return startOffset{fromEnd: true}
	default:
		digits, fromEnd := strings.CutPrefix(text, "-")
		n, err := strconv.ParseUint(digits, 10, 63)
		if err != nil {
			q.Failf("offset must be a number, earliest, latest, or -N for the last N, not %.40q", text)
		}
		return startOffset{int64(n), fromEnd}
	}
}

// readTopicOptions reads the options that only the route for a whole topic accepts.
func (f *request) readTopicOptions(q *query.Query) {
	f.readOptions.WholeTopic = true
	f.cursor, f.offsets = q.String("cursor"), offsetsOption(q)
	if !f.offset.fromEnd && f.offset != earliest {
		q.Failf("an offset belongs to one partition; here use earliest, latest or -N, or offsets=0:%d", f.offset.n)
	}
	if f.cursor != "" && (f.offsets != nil || f.offset != earliest) {
		q.Failf("cursor says where to go on, so leave out offset and offsets")
	}
}

func offsetsOption(q *query.Query) map[int64]int64 {
	text := q.String("offsets")
	if text == "" {
		return nil
	}
	offsets := map[int64]int64{}
	for pair := range strings.SplitSeq(text, ",") {
		left, right, _ := strings.Cut(pair, ":")
		partition, partitionErr := strconv.ParseUint(left, 10, 63)
		offset, offsetErr := strconv.ParseUint(right, 10, 63)
		if _, repeated := offsets[int64(partition)]; repeated || partitionErr != nil || offsetErr != nil {
			q.Failf("offsets must list each partition once, as in 0:41,2:9, and %.40q does not", pair)
			return nil
		}
		offsets[int64(partition)] = int64(offset)
	}
	return offsets
}

// openReader returns a reader that is positioned where the fetch starts.
func (a *API) openReader(ctx context.Context, f *request) (*cluster.Reader, error) {
	// A strict reader fails when its offsets have been removed, instead of skipping them. That
	// is right if the client asked for those exact offsets, and for NDJSON, which cannot
	// report skipped offsets.
	explicitOffsets := f.offsets != nil || !f.offset.fromEnd && f.offset != earliest
	f.readOptions.Strict = f.replyType == endpoint.TypeNDJSON || explicitOffsets && f.cursor == ""
	// A read of a stream must end at skipped offsets and missed deletes, so that the client hears of
	// them before it gets the records or the ids that follow.
	f.readOptions.EndAtSkip = f.isStream()
	if f.cursor != "" {
		positions, err := f.resumeFromCursor()
		if err != nil {
			return nil, err
		}
		return a.Broker.NewReader(f.topic, positions, f.readOptions), nil
	}
	positions := []cluster.Position{{Partition: f.partition, Offset: f.offset.n}}
	for p := 1; f.readOptions.WholeTopic && p < f.topic.Partitions; p++ {
		positions = append(positions, cluster.Position{Partition: p, Offset: f.offset.n})
	}
	rd := a.Broker.NewReader(f.topic, positions, f.readOptions)
	if f.offset.fromEnd {
		if err := rd.SeekFromEnd(ctx, f.offset.n); err != nil {
			return nil, err
		}
	}
	for partition, offset := range f.offsets {
		if err := endpoint.CheckPartition(f.topic, partition); err != nil {
			return nil, err
		}
		rd.Positions()[partition].Offset = offset
	}
	return rd, nil
}

// resumeFromCursor parses the request's cursor and returns the next offset to read in each
// partition. From the cursor it also takes the partition to read first, and since and until unless
// the request sets them.
func (f *request) resumeFromCursor() ([]cluster.Position, error) {
	c, err := cursor.NewCodec(f.topic).Parse(f.cursor)
	if err != nil {
		return nil, err
	}
	if c.Positions[0].Partition != f.partition || !f.readOptions.WholeTopic && len(c.Positions) > 1 {
		return nil, apierr.New(apierr.InvalidRequest, "the cursor was given out by another route of topic %q", f.topic.Name)
	}
	f.readOptions.Turn = c.Turn
	if f.readOptions.Window.Since == store.AllTime.Since {
		f.readOptions.Window.Since = c.Window.Since
	}
	if f.readOptions.Window.Until == store.AllTime.Until {
		f.readOptions.Window.Until = c.Window.Until
	}
	return c.Positions, nil
}

// cursorOf returns the cursor with which a later fetch continues from the reader's positions.
func (f *request) cursorOf(rd *cluster.Reader) cursor.Cursor {
	return cursor.Cursor{Positions: rd.Positions(), Turn: rd.Turn(), Window: f.readOptions.Window}
}
