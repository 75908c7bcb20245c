package monitoring

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
)

// maxListedTopics limits the topics that a reply lists with rates of their own.
const maxListedTopics = 1000

// GetRates returns the cluster's recent traffic.
//
// @ID				getRates
// @Tags			cluster
// @Summary		Get the last two minutes' traffic
// @Description	For the whole cluster, over the topics that the token may see.
// @Param			topic	query		string			false	"Only this topic"
// @Success		200		{object}	openapi.Rates	"Records and bytes, in and out"
// @Router			/v1/rates [get]
func (a *API) GetRates(w http.ResponseWriter, r *http.Request) error {
	topics, err := a.requestedTopics(r)
	if err != nil {
		return err
	}
	rates := a.Broker.Rates(r.Context(), topics)
	reply := openapi.Rates{Topics: busiestTopics(rates.Recent), MissingBrokers: rates.Missing}
	for i, c := range rates.Seconds {
		reply.Samples = append(reply.Samples, openapi.RateSample{
			Timestamp: rates.Start.Add(time.Duration(i) * time.Second).UnixMilli(),
			RecordsIn: c.RecordsIn, BytesIn: c.BytesIn, RecordsOut: c.RecordsOut, BytesOut: c.BytesOut,
		})
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, reply)
}

// requestedTopics returns the topic that the query names, or else all topics that the caller
// may see.
func (a *API) requestedTopics(r *http.Request) ([]cluster.Topic, error) {
	q := endpoint.QueryOf(r)
	name, given := q.Lookup("topic")
	if err := q.Err(); err != nil {
		return nil, err
	}
	if !given {
		return a.VisibleTopics(r, access.See), nil
	}
	if err := a.Authorize(r, access.See, name); err != nil {
		return nil, err
	}
	t, err := a.Broker.Topic(name)
	return []cluster.Topic{t}, err
}

// busiestTopics returns the average rates per second of up to maxListedTopics topics, those
// with the most records first.
func busiestTopics(recent map[string]cluster.Traffic) (topics []openapi.TopicRate) {
	perSecond := func(n int64) float64 { return float64(n) / cluster.RecentSeconds }
	for name, c := range recent {
		topics = append(topics, openapi.TopicRate{
			Topic:     name,
			RecordsIn: perSecond(c.RecordsIn), BytesIn: perSecond(c.BytesIn), RecordsOut: perSecond(c.RecordsOut), BytesOut: perSecond(c.BytesOut),
		})
	}
	slices.SortFunc(topics, func(a, b openapi.TopicRate) int {
		return cmp.Or(cmp.Compare(b.RecordsIn+b.RecordsOut, a.RecordsIn+a.RecordsOut), cmp.Compare(a.Topic, b.Topic))
	})
	return topics[:min(len(topics), maxListedTopics)]
}
