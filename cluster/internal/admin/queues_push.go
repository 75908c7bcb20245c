package admin

import (
	"context"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/webhook"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// applyPushSettings applies the settings, unless they are nil, to a queue whose other settings are
// final.
//
// It checks a URL against this broker's allow list only if the URL is new. A queue can therefore be
// paused or changed through a broker whose list differs from the owner's.
func (a *Queues) applyPushSettings(ctx context.Context, q meta.Queue, s *webhook.Settings) (_ meta.Queue, err error) {
	old := q.Push
	if s != nil {
		if q.Push, err = s.Apply(old, time.Now()); err != nil {
			return q, err
		}
	}
	if q.Push == nil {
		return q, nil
	}
	if missing := q.Push.MissingSecrets(); len(missing) > 0 && !q.Paused {
		return q, apierr.New(apierr.Conflict, "queue %q cannot run without %s, which an export leaves out; give the values again first", q.Name, strings.Join(missing, " and "))
	}
	if old == nil || old.WithoutSecrets().URL != q.Push.WithoutSecrets().URL {
		if err := a.guard.CheckURL(ctx, q.Push.ParsedURL()); err != nil {
			return q, apierr.New(apierr.Forbidden, "push.url is refused, because %v", err)
		}
	}
	return q, nil
}

// RotatePushSecret gives a queue that pushes a new secret, and returns its push settings.
func (a *Queues) RotatePushSecret(ctx context.Context, t catalog.Topic, name string) (rotated meta.Push, err error) {
	s := webhook.Settings{Secret: webhook.NewSecret()}
	err = a.updater.UpdateAndAwaitBrokers(ctx, func(ctx context.Context, view *meta.View) (int64, error) {
		topic, q, err := a.updater.catalog.LookUpQueue(view, t, name)
		if err != nil {
			return 0, err
		}
		if q.Push == nil {
			return 0, apierr.New(apierr.Conflict, "queue %q does not push, so it has no secret", name)
		}
		if q, err = a.applyPushSettings(ctx, q, &s); err != nil {
			return 0, err
		}
		rotated = *q.Push
		return a.updater.client.UpdateQueue(ctx, topic.ID, q)
	})
	return rotated, err
}
