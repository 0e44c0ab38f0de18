//! One turn with a permission and a tool call, on one Attach stream.

mod copilotd;

use copilotd::runtime::v1::permission_request;
use copilotd::v1::session_service_client::SessionServiceClient;
use copilotd::v1::{attach_request::Command, attach_response::Frame, respond_request::Answer};
use copilotd::v1::{permission_answer::Decision, *};
use serde_json::{Value, json};
use tokio_stream::wrappers::UnboundedReceiverStream;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).ok_or("usage: weather HOST:PORT")?;
    let mut client = SessionServiceClient::connect(format!("http://{address}")).await?;

    let (requests, queue) = tokio::sync::mpsc::unbounded_channel();
    let mut responses = client.attach(UnboundedReceiverStream::new(queue)).await?.into_inner();
    let send = |command| requests.send(AttachRequest { command: Some(command), ..Default::default() }).is_ok();
    send(open());
    send(ask("What is the weather in Oslo?"));

    while let Some(response) = responses.message().await? {
        match response.frame {
            Some(Frame::Callback(callback)) => _ = send(respond(callback)),
            Some(Frame::Reply(Reply { result: Some(reply::Result::Error(error)), .. })) => {
                return Err(error.message.into());
            }
            Some(Frame::Batch(batch)) => {
                if let Some(turn) = batch.entries.into_iter().find_map(ended_turn) {
                    if let Some(error) = turn.error {
                        return Err(error.message.into());
                    }
                    println!("{}", turn.text);
                    return Ok(());
                }
            }
            _ => {}
        }
    }
    Err("the stream ended before the turn".into())
}

/// Creates a session with one tool, and takes its tool calls and permissions.
fn open() -> Command {
    let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    let tool = Tool {
        name: "weather".into(),
        description: "Tells the weather in a city.".into(),
        parameters_json: schema.to_string(),
        ..Default::default()
    };
    let config = SessionConfig { tools: vec![tool], ..Default::default() };
    let kinds = vec![CallbackKind::Tool.into(), CallbackKind::Permission.into()];
    Command::Open(Open {
        target: Some(open::Target::Create(CreateSessionRequest { config: Some(config), ..Default::default() })),
        handlers: Some(Handlers { kinds, ..Default::default() }),
        ..Default::default()
    })
}

fn ask(prompt: &str) -> Command {
    let message = UserMessage { prompt: prompt.into(), ..Default::default() };
    Command::SendMessage(SendRequest { message: Some(message), ..Default::default() })
}

fn respond(callback: Callback) -> Command {
    let answer = match callback.request {
        Some(callback::Request::Permission(prompt)) => Answer::Permission(decide(prompt)),
        Some(callback::Request::Tool(call)) => match weather(&call.arguments_json) {
            Ok(text) => Answer::Tool(ToolResult { text, ..Default::default() }),
            Err(error) => Answer::Error(error.to_string()),
        },
        _ => Answer::Error("no handler".into()),
    };
    Command::Respond(RespondRequest { callback_id: callback.callback_id, answer: Some(answer), ..Default::default() })
}

fn decide(prompt: PermissionPrompt) -> PermissionAnswer {
    let decision = match prompt.request.and_then(|request| request.kind) {
        Some(permission_request::Kind::CustomTool(tool)) if tool.tool_name == "weather" => {
            println!("Approved weather.");
            Decision::ApproveOnce(ApproveOnce {})
        }
        _ => Decision::Reject(Reject { feedback: "Only the weather is allowed.".into() }),
    };
    PermissionAnswer { decision: Some(decision), ..Default::default() }
}

fn weather(arguments: &str) -> Result<String> {
    let arguments: Value = serde_json::from_str(arguments)?;
    Ok(format!("It is sunny in {}.", arguments["city"].as_str().ok_or("no city")?))
}

fn ended_turn(entry: Entry) -> Option<Turn> {
    match entry.payload? {
        entry::Payload::Turn(turn) if turn.end_time.is_some() => Some(turn),
        _ => None,
    }
}
