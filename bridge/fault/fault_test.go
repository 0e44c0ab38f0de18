package fault

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

func TestEveryReasonHasTheCodeThatTheContractDocuments(t *testing.T) {
	source, err := os.ReadFile("../../proto/copilotd/v1/errors.proto")
	if err != nil {
		t.Fatal(err)
	}
	documented := regexp.MustCompile(`// ([A-Z_]+)\. .*\n(?: *//.*\n)* *(ERROR_REASON_\w+) =`).FindAllStringSubmatch(string(source), -1)
	if len(documented) != len(v1.ErrorReason_name)-1 {
		t.Errorf("%d of %d reasons name a code", len(documented), len(v1.ErrorReason_name)-1)
	}
	for _, match := range documented {
		if got := defined[v1.ErrorReason(v1.ErrorReason_value[match[2]])].code.String(); got != match[1] {
			t.Errorf("%s is %s, and documented as %s", match[2], got, match[1])
		}
	}
}

func TestClientsSeeNoCause(t *testing.T) {
	cause := errors.New("open /secret/path")
	for _, err := range []error{cause, fmt.Errorf("while: %w", StoreUnavailable.Wrap(cause, "the store failed"))} {
		if failure := From(err); strings.Contains(failure.Detail().GetMessage(), "secret") || !errors.Is(failure, cause) {
			t.Errorf("%v is shown as %v", failure, failure.Detail())
		}
	}
}

func TestALongMessageIsCutToValidText(t *testing.T) {
	message := InvalidRequest.New("x%s", strings.Repeat("é", 5000)).Detail().GetMessage()
	if len(message) > 2*maxMessage || !utf8.ValidString(message) {
		t.Errorf("%d bytes, valid: %v", len(message), utf8.ValidString(message))
	}
}
