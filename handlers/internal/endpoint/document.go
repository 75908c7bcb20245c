package endpoint

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/body"
	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// maxDocumentBytes limits the size of a request body that holds no records. The limit is low
// because decoded JSON can take many times the memory of its text.
const maxDocumentBytes = 256 << 10

// ReadBody reads and decompresses a request body of up to maxBytes, and adds its memory to the
// reservation. The caller must free the buffer.
func ReadBody(w http.ResponseWriter, r *http.Request, maxBytes int64, reservation *memory.Reservation) (*memory.Buffer, error) {
	return body.Read(w, r, body.Limits{MaxBytes: int(maxBytes), StallTimeout: ReadStallTimeout}, reservation)
}

// ReadTextBody is like ReadBody, but also converts the body from its declared charset to UTF-8.
func ReadTextBody(w http.ResponseWriter, r *http.Request, maxBytes int64, reservation *memory.Reservation) (*memory.Buffer, error) {
	return body.ReadText(w, r, body.Limits{MaxBytes: int(maxBytes), StallTimeout: ReadStallTimeout}, reservation)
}

// ReadDocument decodes the JSON body into the struct that v points to, and checks the struct's
// validate tags.
func (e *Env) ReadDocument(w http.ResponseWriter, r *http.Request, v any) error {
	return e.ReadDocumentUpTo(w, r, maxDocumentBytes, v)
}

// ReadDocumentUpTo is ReadDocument with another limit on the body's size.
func (e *Env) ReadDocumentUpTo(w http.ResponseWriter, r *http.Request, maxBytes int64, v any) error {
	if name := ContentType(r); !IsDocumentType(name) {
		return UnsupportedType(name, "is not supported here; send "+TypeJSON)
	}
	reservation := e.RequestBudget.NewReservation()
	defer reservation.Release()
	buf, err := ReadTextBody(w, r, min(e.Limits.RequestBytes, maxBytes), &reservation)
	if err != nil {
		return err
	}
	defer buf.Free()
	return ParseDocument(buf.B, v)
}

// ReadTopicAndDocument returns the topic that the path names, and reads the body into v with
// ReadDocument. It refuses a request that has query parameters.
func (e *Env) ReadTopicAndDocument(w http.ResponseWriter, r *http.Request, v any) (cluster.Topic, error) {
	t, err := e.TopicOf(r, QueryOf(r))
	if err == nil {
		err = e.ReadDocument(w, r, v)
	}
	return t, err
}

// ParseDocument decodes JSON into the struct that v points to, and checks the struct's
// validate tags. It refuses unknown fields, and treats a blank body as {}.
func ParseDocument(data []byte, v any) error {
	text, err := body.DecodeByteOrderMark(data)
	if err != nil {
		return err
	}
	if len(bytes.TrimSpace(text)) > 0 {
		if err := json.Unmarshal(text, v, documentOptions); err != nil {
			return apierr.New(apierr.InvalidRequest, "%s", describeDecodeError(err, text))
		}
	}
	return validate(v)
}

// describeDecodeError turns an error of the JSON decoder into a message for the client.
func describeDecodeError(err error, text []byte) string {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return fmt.Sprintf("field %.60q is given twice", syntax.JSONPointer.LastToken())
		}
		line := 1 + bytes.Count(text[:min(int(syntax.ByteOffset), len(text))], []byte{'\n'})
		return fmt.Sprintf("line %d: not valid JSON: %v", line, syntax.Err)
	}
	mismatch, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return "the body must be a JSON object"
	}
	if mismatch.JSONPointer == "" {
		return "the body must be a JSON object" + acceptedFieldsHint(mismatch.GoType)
	}
	field := mismatch.JSONPointer.LastToken()
	if errors.Is(err, json.ErrUnknownName) {
		return fmt.Sprintf("unknown field %.60q", field) + acceptedFieldsHint(mismatch.GoType)
	}
	name := field
	if list := mismatch.JSONPointer.Parent().LastToken(); list != "" && strings.Trim(field, "0123456789") == "" {
		name = list + "[" + field + "]"
	}
	return fmt.Sprintf("%.60s must be %s", name, describeType(field, mismatch.GoType))
}

// acceptedFieldsHint returns the end of a message, which names the JSON fields that a struct
// accepts. It leaves out the fields of an embedded struct that has the tag readonly:"true".
func acceptedFieldsHint(t reflect.Type) string {
	if t == nil || t.Kind() != reflect.Struct {
		return ""
	}
	var names []string
	for _, f := range reflect.VisibleFields(t) {
		if name := jsonName(f); name != "" && t.Field(f.Index[0]).Tag.Get("readonly") == "" {
			names = append(names, strconv.Quote(name))
		}
	}
	return "; the object takes " + strings.Join(names, ", ")
}

func jsonName(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	return name
}

// describeType says what kind of value a field accepts.
func describeType(field string, t reflect.Type) string {
	switch {
	case field == "retention":
		return retentionForm
	case slices.Contains([]string{"wait", "session_timeout", "lease", "delay", "backoff_min", "backoff_max", "timeout", "compact_within", "tombstone_retention"}, field):
		return durationForm
	case field == "start" || field == "to":
		return originForm
	case field == "offsets":
		return offsetsForm
	case t.Kind() == reflect.String:
		return "a string"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.Int || t.Kind() == reflect.Int64:
		return "a whole number that fits in 64 bits"
	case t.Kind() == reflect.Float64:
		return "a number"
	case t.Kind() == reflect.Slice:
		return "a list"
	default:
		return "an object"
	}
}
