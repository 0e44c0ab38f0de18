package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/copilotd/copilotd/bridge"
	"github.com/copilotd/copilotd/bridge/transcode"
	runtimev1 "github.com/copilotd/copilotd/gen/copilotd/runtime/v1"
)

// maxModelBytes keeps a page of models within a stock client's message limit.
const maxModelBytes = 1 << 20

type modelListFlags struct {
	ModelsFile modelsFile `placeholder:"FILE" help:"JSON array of the models that ListModels reports. Default: GitHub's, or with --provider-url only --model."`
}

func (f modelListFlags) account() bridge.AccountConfig {
	return bridge.AccountConfig{Models: f.ModelsFile.models}
}

// modelsFile is a flag that reads the file it names, so that a mistake in it stops the daemon at start.
type modelsFile struct{ models []*runtimev1.Model }

func (f *modelsFile) UnmarshalText(path []byte) error {
	content, err := os.ReadFile(string(path))
	if err != nil {
		return err
	}
	if f.models, err = parseModels(content); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func parseModels(content []byte) (models []*runtimev1.Model, err error) {
	var items []jsontext.Value
	if err := json.Unmarshal(content, &items); err != nil {
		return nil, fmt.Errorf(`it must hold a JSON array such as [{"id": "my-model"}]: %w`, err)
	}
	if len(items) == 0 {
		return nil, errors.New("it lists no model")
	}
	seen := map[string]bool{}
	for i, item := range items {
		model, err := parseModel(item)
		if err != nil {
			return nil, fmt.Errorf("model %d: %w", i+1, err)
		}
		if seen[model.GetId()] {
			return nil, fmt.Errorf("model %d: the id %q is used twice", i+1, model.GetId())
		}
		models, seen[model.GetId()] = append(models, model), true
	}
	return models, nil
}

func parseModel(item []byte) (*runtimev1.Model, error) {
	if len(item) > maxModelBytes {
		return nil, errors.New("it is larger than 1 MiB")
	}
	model := &runtimev1.Model{}
	if err := transcode.Unmarshal(item, model); err != nil {
		return nil, err
	}
	if model.GetId() == "" {
		return nil, errors.New(`it has no "id"`)
	}
	model.Name = cmp.Or(model.GetName(), model.GetId())
	return model, nil
}
