package web

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
)

// A client takes `invalid` as the last word on its order, though an earlier try may have arrived whole.
func TestABodyThatIsCutOffIsNotCalledInvalid(t *testing.T) {
	body := io.MultiReader(strings.NewReader(`{"amo`), iotest.ErrReader(io.ErrUnexpectedEOF))
	answer := httptest.NewRecorder()
	read := Handler(func(w http.ResponseWriter, r *http.Request) error { return Read(w, r, new(struct{})) })
	read.ServeHTTP(answer, httptest.NewRequest("POST", "/", body))
	if answer.Code != http.StatusServiceUnavailable {
		t.Error(answer.Code, answer.Body)
	}
}
