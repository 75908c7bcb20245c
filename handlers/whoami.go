package handlers

import (
	"net/http"

	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/openapi"
)

// @ID			whoAmI
// @Tags		cluster
// @Summary	Name the caller's token and its grants
// @Success	200	{object}	openapi.Identity	"The caller"
// @Router		/v1/whoami [get]
func (s *Server) whoAmI(w http.ResponseWriter, r *http.Request) error {
	if err := queryOf(r).Err(); err != nil {
		return err
	}
	caller := openapi.Identity{Allow: []string{"admin:*"}}
	if s.config.Tokens != nil {
		key := callerOf(r)
		caller = openapi.Identity{Name: &key.Name, Allow: convert(key.Allow, access.Grant.String)}
	}
	return writeDocument(w, r, http.StatusOK, caller)
}
