package callback

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/copilotd/copilotd/bridge/fault"
	v1 "github.com/copilotd/copilotd/gen/copilotd/v1"
)

var skillMethods = methods{"skillProvider.list": "list", "skillProvider.read": "read"}

// The runtime's rules for an entry. It drops a whole list for one that breaks them.
var skillName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

const maxSkillText = 1024

func encodeSkill(callback *v1.Callback, answer *v1.RespondRequest) (any, error) {
	seen := map[string]bool{}
	for i, skill := range answer.GetSkill().GetList().GetSkills() {
		var why string
		switch name := strings.ToLower(skill.GetName()); {
		case !skillName.MatchString(skill.GetName()):
			why = "name: must match " + skillName.String()
		case seen[name]:
			why = "name: an earlier skill has it, in this case or another"
		case utf8.RuneCountInString(skill.GetDescription()) > maxSkillText:
			why = "description: is too long"
		case utf8.RuneCountInString(skill.GetArgumentHint()) > maxSkillText:
			why = "argument_hint: is too long"
		default:
			seen[name] = true
			continue
		}
		return nil, fault.InvalidRequest.New("skill.list.skills[%d].%s", i, why)
	}
	return encodeMethod(callback, answer)
}
