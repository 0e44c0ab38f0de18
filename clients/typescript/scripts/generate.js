// Generates gen/ from the repository's proto/, with one index for each protobuf package that users import.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  readdirSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { env, execPath } from "node:process";
import { fromBinary, toBinary } from "@bufbuild/protobuf";
import { FileDescriptorSetSchema } from "@bufbuild/protobuf/wkt";

function buf(args, input) {
  const options = { input, maxBuffer: Infinity, stdio: ["pipe", "pipe", "inherit"] };
  return execFileSync(execPath, ["node_modules/@bufbuild/buf/bin/buf", ...args], options);
}

// The generator searches all of a file's source locations for each comment, which would be most of its time.
function withOnlyComments(image) {
  const set = fromBinary(FileDescriptorSetSchema, image);
  for (const { sourceCodeInfo: info } of set.file.filter((file) => file.sourceCodeInfo)) {
    info.location = info.location.filter(
      (at) => at.leadingComments || at.trailingComments || at.leadingDetachedComments.length,
    );
  }
  return toBinary(FileDescriptorSetSchema, set);
}

function generate(image) {
  const plugin = {
    local: [execPath, "node_modules/@bufbuild/protoc-gen-es/bin/protoc-gen-es"],
    strategy: "all",
    out: "gen",
    // JavaScript with declarations needs no compiling.
    opt: ["target=js+dts", "import_extension=js"],
  };
  buf(["generate", "-", "--template", JSON.stringify({ version: "v2", plugins: [plugin] })], withOnlyComments(image));
  for (const dir of ["gen/copilotd/v1", "gen/copilotd/runtime/v1", "gen/copilotd/rpc/v1"]) {
    const modules = readdirSync(dir).filter((name) => name.endsWith("_pb.js"));
    const index = modules.map((name) => `export * from "./${name}";\n`).join("");
    writeFileSync(`${dir}/index.js`, index);
    writeFileSync(`${dir}/index.d.ts`, index);
  }
}

function store(cached) {
  let partial;
  try {
    mkdirSync(join(cached, ".."), { recursive: true });
    partial = mkdtempSync(`${cached}-partial-`);
    cpSync("gen", partial, { recursive: true });
    renameSync(partial, cached);
  } catch {
    // Another build came first, or the cache cannot be written. This build does not need it.
    if (partial) {
      rmSync(partial, { recursive: true, force: true });
    }
  }
}

const image = buf(["build", "../../proto", "--output", "-"]);
const inputs = [image, readFileSync("package-lock.json"), readFileSync("scripts/generate.js")];
const hash = inputs.reduce((sum, input) => sum.update(input), createHash("sha256")).digest("hex");
const cached = join(env.XDG_CACHE_HOME || join(homedir(), ".cache"), "copilotd-build", `typescript-${hash}`);

rmSync("gen", { recursive: true, force: true });
if (existsSync(cached)) {
  cpSync(cached, "gen", { recursive: true });
} else {
  generate(image);
  store(cached);
}
