package web

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBody has room for a key set with several post-quantum keys.
const MaxBody = 32 << 10

// Read fills a struct from the request's JSON body. It refuses unknown and repeated members, names in another case,
// invalid UTF-8, and for an integer anything but plain digits: no two readers can take a body for different payments.
func Read(w http.ResponseWriter, r *http.Request, into any) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return Malformed("body", fmt.Sprintf("The body is larger than %d bytes.", MaxBody))
	}
	if err == nil {
		body, _, err = transform.Bytes(textunicode.BOMOverride(transform.Nop), body)
	}
	if err != nil {
		// Not a refusal: the fault is the way's, and another try of the same order may have arrived whole.
		return fmt.Errorf("reading the body: %w", err)
	}
	if err := json.Unmarshal(body, into, json.RejectUnknownMembers(true)); err != nil {
		return explain(err)
	}
	return nil
}

// explain never quotes a value, which could be a password.
func explain(err error) *Problem {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, jsontext.ErrDuplicateName) {
			field := fieldAt(syntax.JSONPointer)
			return Malformed(field, fmt.Sprintf("The field %q is given twice.", field))
		}
		return Malformed("body", fmt.Sprintf("The body is not valid JSON in UTF-8, at byte %d.", syntax.ByteOffset))
	}
	meaning, ok := errors.AsType[*json.SemanticError](err)
	if !ok || meaning.JSONPointer == "" {
		return Malformed("body", "The body must be a JSON object.")
	}
	field := fieldAt(meaning.JSONPointer)
	switch {
	case errors.Is(err, json.ErrUnknownName):
		return Invalid(field, fmt.Sprintf("There is no field %q.", field))
	case errors.Is(err, strconv.ErrRange):
		return Invalid(field, fmt.Sprintf("The field %q is out of range.", field))
	case meaning.GoType == reflect.TypeFor[int64]():
		return Invalid(field, fmt.Sprintf("The field %q must be a whole number, with no quotes, point or exponent.", field))
	case meaning.GoType == reflect.TypeFor[string]():
		return Invalid(field, fmt.Sprintf("The field %q must be a string.", field))
	default:
		return Invalid(field, fmt.Sprintf("The field %q must be an object.", field))
	}
}

func fieldAt(pointer jsontext.Pointer) string {
	return fmt.Sprintf("%.64s", strings.ReplaceAll(strings.TrimPrefix(string(pointer), "/"), "/", "."))
}

// CheckLine accepts one line of a user's text, of a length in characters.
func CheckLine(field, text string, shortest, longest int) error {
	label := strings.ReplaceAll(field, ".", " ")
	switch length := utf8.RuneCountInString(text); {
	case length < shortest:
		return Invalid(field, fmt.Sprintf("The %s needs %d to %d characters.", label, shortest, longest))
	case length > longest:
		return Invalid(field, fmt.Sprintf("The %s can have at most %d characters.", label, longest))
	case strings.ContainsFunc(text, breaksLine):
		return Invalid(field, fmt.Sprintf("The %s cannot have line breaks, tabs or other control characters.", label))
	}
	return nil
}

func breaksLine(c rune) bool { return unicode.In(c, unicode.Cc, unicode.Zl, unicode.Zp) }

// Reply sends a JSON answer.
func Reply(w http.ResponseWriter, status int, answer any) error {
	return write(w, status, "application/json", answer)
}

func write(w http.ResponseWriter, status int, contentType string, answer any) error {
	body, err := json.Marshal(answer)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(body) // A caller that has gone cannot be told.
	return nil
}
