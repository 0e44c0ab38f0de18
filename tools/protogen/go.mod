module github.com/copilotd/copilotd/tools/protogen

go 1.26.8
