import { defineWorkflow, joinSession } from "@github/copilot-sdk/extension";

const survey = defineWorkflow({
  meta: { name: "survey", description: "Asks one agent.", phases: [{ title: "Ask" }] },
  async run(workflow) {
    workflow.phase("Ask");
    workflow.log("Asking.");
    if (workflow.args.wait) {
      await new Promise((resolve) => workflow.signal.addEventListener("abort", resolve));
    }
    return { answer: await workflow.agent("Look around.", { label: "scout" }) };
  },
});

await joinSession({ workflows: [survey] });
