package openapi

// Identity describes the caller's token and what it may do.
type Identity struct {
	// The token's name; null when access control is off.
	Name *string `json:"name" extensions:"x-nullable" example:"shipper"`
	// The token's grants, each a level and a topic pattern; admin:* when access control is off.
	Allow []string `json:"allow" example:"write:logs-*"`
}
