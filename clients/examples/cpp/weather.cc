// One turn with a permission and a tool call, on one Attach stream.

#include <grpcpp/grpcpp.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <string>

#include "copilotd/v1/session_service.grpc.pb.h"

namespace {

namespace v1 = copilotd::v1;

// Creates a session with one tool, and takes its tool calls and permissions.
v1::AttachRequest Open() {
  v1::AttachRequest request;
  v1::Open& open = *request.mutable_open();
  v1::Tool& tool = *open.mutable_create()->mutable_config()->add_tools();
  tool.set_name("weather");
  tool.set_description("Tells the weather in a city.");
  tool.set_parameters_json(R"({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]})");
  open.mutable_handlers()->add_kinds(v1::CALLBACK_KIND_TOOL);
  open.mutable_handlers()->add_kinds(v1::CALLBACK_KIND_PERMISSION);
  return request;
}

v1::AttachRequest Ask(const std::string& prompt) {
  v1::AttachRequest request;
  request.mutable_send_message()->mutable_message()->set_prompt(prompt);
  return request;
}

v1::PermissionAnswer Decide(const v1::PermissionPrompt& prompt) {
  v1::PermissionAnswer answer;
  if (prompt.request().custom_tool().tool_name() == "weather") {
    std::cout << "Approved weather.\n";
    answer.mutable_approve_once();
  } else {
    answer.mutable_reject()->set_feedback("Only the weather is allowed.");
  }
  return answer;
}

v1::AttachRequest Respond(const v1::Callback& callback) {
  v1::AttachRequest request;
  v1::RespondRequest& respond = *request.mutable_respond();
  respond.set_callback_id(callback.callback_id());
  if (callback.has_permission()) {
    *respond.mutable_permission() = Decide(callback.permission());
  } else if (callback.has_tool()) {
    const auto city = nlohmann::json::parse(callback.tool().arguments_json()).at("city").get<std::string>();
    respond.mutable_tool()->set_text("It is sunny in " + city + ".");
  } else {
    respond.set_error("no handler");
  }
  return request;
}

int Fail(const std::string& message) {
  std::cerr << message << '\n';
  return 1;
}

}  // namespace

int main(int argc, char* argv[]) {
  if (argc != 2) return Fail("usage: weather HOST:PORT");
  const auto stub = v1::SessionService::NewStub(grpc::CreateChannel(argv[1], grpc::InsecureChannelCredentials()));

  // A write fails only when the stream has ended, and then Finish says why.
  grpc::ClientContext context;
  const auto stream = stub->Attach(&context);
  stream->Write(Open());
  stream->Write(Ask("What is the weather in Oslo?"));

  for (v1::AttachResponse response; stream->Read(&response);) {
    if (response.has_callback()) stream->Write(Respond(response.callback()));
    if (response.reply().has_error()) return Fail(response.reply().error().message());
    for (const v1::Entry& entry : response.batch().entries()) {
      if (!entry.turn().has_end_time()) continue;
      if (entry.turn().has_error()) return Fail(entry.turn().error().message());
      std::cout << entry.turn().text() << '\n';
      stream->WritesDone();  // The daemon then ends the stream.
    }
  }
  const grpc::Status status = stream->Finish();
  return status.ok() ? 0 : Fail(status.error_message());
}
