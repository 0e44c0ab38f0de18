package access_test

import (
	"regexp"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	optionsv1 "github.com/copilotd/copilotd/gen/copilotd/options/v1"
	_ "github.com/copilotd/copilotd/gen/copilotd/rpc/v1"
)

// suspicions are the names that call for a mark on a field of a derived request, unless its method has a class for it.
var suspicions = []struct {
	name *regexp.Regexp
	// classes answer the suspicion. With none, the mark "secret" does.
	classes []optionsv1.Access
}{
	{
		regexp.MustCompile(`(^|_)(paths?|dirs?|director(y|ies)|cwd|files?|root|locations?|destination|commands?|executable|args|env|scripts?|shell|json)$`),
		[]optionsv1.Access{optionsv1.Access_ACCESS_HOST_PATH, optionsv1.Access_ACCESS_HOST_COMMAND},
	},
	{
		regexp.MustCompile(`(^|_)(urls?|uri|endpoint|host|hostname)$`),
		[]optionsv1.Access{optionsv1.Access_ACCESS_URL, optionsv1.Access_ACCESS_HOST_COMMAND},
	},
	{regexp.MustCompile(`(^|_)(keys?|token|password|secrets?|headers|env|credentials?)$`), nil},
}

// reviewed has the fields with such a name and no mark, under the reason why they need none.
var reviewed = map[string][]string{
	"a name or a handle, and no secret": {
		"CatalogSearchPage.token",
		"CatalogServiceGetGeneratedFeedRequest.key",
		"EnvVarsEntry.key",
		"McpConfigServiceRemoveRequest.auth_client_id_metadata_url",
		"McpInstallationInput.key",
		"PermissionsLocationsAddToolApprovalDetailsWorkflow.approval_key",
		"SessionPermissionsLocationsServiceAddToolApprovalRequest.location_key",
		"SessionsServiceGetClientMetadataRequest.keys",
		"ValuesEntry.key",
	},
	"checked or converted, and never acted on": {
		"ContentExclusionServiceValidatePoliciesRequest.policies_json",
		"ExternalToolTextResultForLlmBinaryResultsForLlm.metadata_json",
		"ExternalToolTextResultForLlmContentResourceDetails.uri",
		"ExternalToolTextResultForLlmContentResourceLink.uri",
		"ExternalToolTextResultForLlmContentShellExit.cwd",
		"ExternalToolTextResultForLlmContentTerminal.cwd",
		"JsonList.values_json",
		"ManagedPermissionOperationUrl.url",
		"ManagedPermissionsContext.permissions_json",
		"ManagedSettingsComposeLayer.settings_json",
		"ManagedSettingsServiceValidateRequest.content_json",
		"SessionToolsServiceTaskCompleteEventDataRequest.tool_args_json",
		"TaskCompletionDecision.reviewer_result_meta_json",
		"ToolResultExpanded.mcp_meta_json",
		"ToolResultExpanded.skill_invocation_json",
		"ToolResultExpanded.structured_content_json",
		"ToolResultExpanded.tool_telemetry_json",
		"ToolResultExpanded.ui_resource_json",
	},
	"patterns for files that tools may not read": {
		"PermissionsConfigureAdditionalContentExclusionPolicy.last_updated_at_json",
		"PermissionsConfigureAdditionalContentExclusionPolicyRule.paths",
	},
	"passed on to a client, the model, or one of the session's own tools or MCP servers": {
		"SessionCanvasActionServiceInvokeRequest.input_json",
		"SessionCanvasServiceOpenRequest.input_json",
		"SessionCommandsServiceExecuteRequest.args",
		"SessionMcpAppsServiceCallToolRequest.arguments_json",
		"SessionMcpAppsServiceReadResourceRequest.uri",
		"SessionMcpResourcesServiceReadRequest.uri",
		"SessionMcpServiceExecuteSamplingRequest.mcp_request_id_json",
		"SessionMcpServiceExecuteSamplingRequest.request_json",
		"SessionToolsServiceExecuteRequest.arguments_json",
		"SessionWorkflowServiceRunRequest.args_json",
		"TaskClientUpdateCompleted.result_json",
	},
	"a slash command, which the bridge checks": {
		"SessionCommandsServiceEnqueueRequest.command",
	},
	"the runtime keeps it within the session's own directory": {
		"SessionWorkspacesServiceCreateFileRequest.path",
		"SessionWorkspacesServiceReadFileRequest.path",
	},
}

func hasAny(d protoreflect.Descriptor, extension protoreflect.ExtensionType, classes []optionsv1.Access) bool {
	return slices.ContainsFunc(proto.GetExtension(d.Options(), extension).([]optionsv1.Access), func(class optionsv1.Access) bool {
		return slices.Contains(classes, class)
	})
}

func derivedMethods() (all []protoreflect.MethodDescriptor) {
	protoregistry.GlobalFiles.RangeFilesByPackage("copilotd.rpc.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				all = append(all, methods.Get(j))
			}
		}
		return true
	})
	return all
}

func TestEverySuspiciousFieldOfADerivedRequestIsMarkedOrReviewed(t *testing.T) {
	unmarked := map[string]bool{}
	for _, method := range derivedMethods() {
		for _, s := range suspicions {
			marked := func(field protoreflect.FieldDescriptor) bool {
				purpose := proto.GetExtension(field.Options(), optionsv1.E_Purpose)
				return purpose == optionsv1.Purpose_PURPOSE_EXTRA || purpose == optionsv1.Purpose_PURPOSE_UNKNOWN_ARM ||
					hasAny(field, optionsv1.E_Access, s.classes) || s.classes == nil && proto.GetExtension(field.Options(), optionsv1.E_Secret).(bool)
			}
			if !hasAny(method, optionsv1.E_MethodAccess, s.classes) {
				eachText(method.Input(), marked, func(name string) { unmarked[name] = unmarked[name] || s.name.MatchString(fieldName(name)) })
			}
		}
	}
	for _, names := range reviewed {
		for _, name := range names {
			if !unmarked[name] {
				t.Errorf("%s no longer needs to be listed as reviewed", name)
			}
			delete(unmarked, name)
		}
	}
	for name, suspect := range unmarked {
		if suspect {
			t.Errorf("%s: mark it in tools/protogen/access_rpc.go, or say here why it needs no mark", name)
		}
	}
}
