package openapi

// Former names, until their last uses are gone.
type (
	Appended    = AppendedRange
	MoveOptions = MoveRequest
)
