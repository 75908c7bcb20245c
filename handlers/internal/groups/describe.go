package groups

import (
	"context"
	"net/http"
	"strings"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
)

// GetGroup describes one group.
//
// @ID			getGroup
// @Tags		groups
// @Summary	Read a group's members, offsets and lag
// @Param		topic	path		string			true	"Topic name"
// @Param		group	path		string			true	"Group name"
// @Success	200		{object}	openapi.Group	"The group"
// @Router		/v1/topics/{topic}/groups/{group} [get]
func (a *API) GetGroup(w http.ResponseWriter, r *http.Request) error {
	t, err := a.TopicOf(r, endpoint.QueryOf(r))
	if err != nil {
		return err
	}
	g, err := a.Broker.Group(r.Context(), t, endpoint.PathValue(r, "group"))
	if err != nil {
		return err
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, groupDocument(g))
}

// ListGroups lists the groups of all topics that the caller may read.
//
// @ID			listGroups
// @Tags		groups
// @Summary	List the groups of all topics
// @Param		limit	query		int					false	"Most entries; default 1000"	minimum(1)
// @Param		after	query		string				false	"The previous page's next"
// @Success	200		{object}	openapi.GroupList	"One page"
// @Router		/v1/groups [get]
func (a *API) ListGroups(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	size, after := endpoint.PageSize(q), q.String("after")
	if err := q.Err(); err != nil {
		return err
	}
	topic, group, _ := strings.Cut(after, "/")
	list, err := a.groupPage(r.Context(), a.VisibleTopics(r, access.Read), topic, group, size)
	if err != nil {
		return err
	}
	if list.Next != "" {
		list.Next = list.Groups[size-1].Topic + "/" + list.Next
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, list)
}

// ListTopicGroups lists the groups of one topic.
//
// @ID			listTopicGroups
// @Tags		groups
// @Summary	List a topic's groups by name
// @Param		topic	path		string				true	"Topic name"
// @Param		limit	query		int					false	"Most entries; default 1000"	minimum(1)
// @Param		after	query		string				false	"The previous page's next"
// @Success	200		{object}	openapi.GroupList	"One page"
// @Router		/v1/topics/{topic}/groups [get]
func (a *API) ListTopicGroups(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	size, after := endpoint.PageSize(q), q.String("after")
	t, err := a.TopicOf(r, q)
	if err != nil {
		return err
	}
	list, err := a.groupPage(r.Context(), []cluster.Topic{t}, t.Name, after, size)
	if err != nil {
		return err
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, list)
}

// groupPage lists up to size groups of the topics, which must be sorted by name. It starts
// after the group afterGroup of the topic afterTopic. If more groups follow, list.Next is the
// name of the last group listed.
func (a *API) groupPage(ctx context.Context, topics []cluster.Topic, afterTopic, afterGroup string, size int) (list openapi.GroupList, err error) {
	ctx, cancel := context.WithTimeout(ctx, endpoint.AdminTimeout)
	defer cancel()
	for g, err := range a.Broker.ListGroups(ctx, cluster.GroupQuery{Topics: topics, AfterTopic: afterTopic, AfterGroup: afterGroup, Wanted: size + 1}) {
		if err != nil {
			return list, err
		}
		if len(list.Groups) == size {
			list.Next = list.Groups[size-1].Group
			break
		}
		oldest, _ := g.OldestUnread()
		list.Groups = append(list.Groups, openapi.GroupSummary{
			Group: g.Name, Topic: g.Topic, MemberCount: len(g.Members), Lag: g.Lag(), OldestUnread: oldest, LastCommit: g.LastCommit(),
		})
	}
	return list, nil
}

func groupDocument(g cluster.Group) openapi.Group {
	oldest, _ := g.OldestUnread()
	d := openapi.Group{Group: g.Name, Topic: g.Topic, Lag: g.Lag(), OldestUnread: oldest, LastCommit: g.LastCommit()}
	owned := map[string][]int{}
	for _, p := range g.Partitions {
		partition := openapi.GroupPartition{
			Partition: p.Partition, CommittedOffset: p.Committed, EndOffset: p.End, Lag: p.Lag, OldestUnread: p.OldestUnread, LastCommit: p.LastCommit,
		}
		if p.Member != "" {
			partition.Member = &p.Member
			owned[p.Member] = append(owned[p.Member], p.Partition)
		}
		d.Partitions = append(d.Partitions, partition)
	}
	d.Members = endpoint.Map(g.Members, func(name string) openapi.GroupMember {
		return openapi.GroupMember{Member: name, Partitions: owned[name]}
	})
	return d
}
