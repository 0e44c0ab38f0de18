# frozen_string_literal: true

# One turn with a permission and a tool call, on one Attach stream.

$LOAD_PATH.unshift File.expand_path('build', __dir__)
require 'copilotd/v1/session_service_services_pb'
require 'json'

V1 = Copilotd::V1

WEATHER = {
  name: 'weather',
  description: 'Tells the weather in a city.',
  parameters_json: { type: 'object', properties: { city: { type: 'string' } }, required: ['city'] }.to_json
}.freeze

def decide(prompt)
  tool = prompt.request.custom_tool&.tool_name
  return { reject: { feedback: 'Only the weather is allowed.' } } unless tool == 'weather'

  puts 'Approved weather.'
  { approve_once: {} }
end

def answer(callback)
  case callback.request
  when :permission then { permission: decide(callback.permission) }
  when :tool then { tool: { text: "It is sunny in #{JSON.parse(callback.tool.arguments_json).fetch('city')}." } }
  else { error: 'no handler' }
  end
end

address = ARGV.first or abort 'usage: weather.rb HOST:PORT'
stub = V1::SessionService::Stub.new(address, :this_channel_is_insecure)

commands = Queue.new
handlers = { kinds: %i[CALLBACK_KIND_TOOL CALLBACK_KIND_PERMISSION] }
commands << { open: { create: { config: { tools: [WEATHER] } }, handlers: } }
commands << { send_message: { message: { prompt: 'What is the weather in Oslo?' } } }
requests = Enumerator.new do |stream|
  while (command = commands.pop)
    stream << V1::AttachRequest.new(command)
  end
end

stub.attach(requests).each do |response|
  case response.frame
  when :callback
    commands << { respond: { callback_id: response.callback.callback_id, **answer(response.callback) } }
  when :reply
    abort response.reply.error.message if response.reply.error
  when :batch
    turn = response.batch.entries.filter_map(&:turn).find(&:end_time) or next
    abort turn.error.message if turn.error
    puts turn.text
    commands.close # The daemon then ends the stream.
  end
end
