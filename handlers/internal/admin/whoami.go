package admin

import (
	"net/http"

	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
)

// WhoAmI describes the caller's token.
//
// @ID			whoAmI
// @Tags		cluster
// @Summary	Name the caller's token and its grants
// @Success	200	{object}	openapi.Identity	"The caller"
// @Router		/v1/whoami [get]
func (a *API) WhoAmI(w http.ResponseWriter, r *http.Request) error {
	if err := endpoint.QueryOf(r).Err(); err != nil {
		return err
	}
	caller := openapi.Identity{Allow: []string{"admin:*"}}
	if a.Tokens != nil {
		key := endpoint.Caller(r)
		caller = openapi.Identity{Name: &key.Name, Allow: endpoint.Map(key.Allow, access.Grant.String)}
	}
	return endpoint.WriteDocument(w, r, http.StatusOK, caller)
}
