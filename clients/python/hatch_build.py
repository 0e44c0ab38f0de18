"""Generates the packages copilotd.v1, copilotd.runtime.v1 and copilotd.rpc.v1 from the repository's proto directory.

Hatch runs it for every wheel. Run by itself, it prepares the source tree for the type checker and the tests.
"""

import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from google.protobuf.compiler.plugin_pb2 import CodeGeneratorRequest, CodeGeneratorResponse
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HERE = Path(__file__).resolve().parent
PROTO = HERE.parent.parent / "proto"
PACKAGE = HERE / "src" / "copilotd"
GENERATED = ("runtime", "rpc", "v1")
ANNOTATIONS = ("buf/validate/", "copilotd/options/")


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        generate()
        # Generated code refuses to load with a library older than its generator.
        protobuf = re.findall(r"Protobuf Python Version: (\S+)", (PACKAGE / "v1" / "turn_pb2.py").read_text("utf-8"))
        build_data["dependencies"] += [f"protobuf>={protobuf[0]}", f"grpcio>={metadata.version('grpcio-tools')}"]


def generate() -> None:
    sources = sorted(PROTO.glob("copilotd/**/*.proto"))
    if not sources:
        raise SystemExit(f"{PROTO} has no .proto files: build from a clone of the whole repository")
    stamp, digest = PACKAGE / "v1" / ".inputs", fingerprint(sources)
    if stamp.exists() and stamp.read_text() == digest:
        return
    stamp.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        compile_protos(sources, out)
        for name in GENERATED:
            shutil.rmtree(PACKAGE / name, ignore_errors=True)
            shutil.copytree(out / "copilotd" / name, PACKAGE / name)
    stamp.write_text(digest)


def fingerprint(sources: list[Path]) -> str:
    digest = hashlib.sha256(f"{metadata.version('grpcio-tools')} {metadata.version('mypy-protobuf')}".encode())
    for path in [Path(__file__), *sources]:
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


def compile_protos(sources: list[Path], out: Path) -> None:
    image = out / "image.binpb"
    relative = [source.relative_to(PROTO).as_posix() for source in sources]
    protoc("-I.", "--include_imports", "--include_source_info", f"--descriptor_set_out={image}", *relative)
    files = without_annotations(FileDescriptorSet.FromString(image.read_bytes()))
    image.write_bytes(FileDescriptorSet(file=files).SerializeToString())

    ours = [file for file in files if file.name.startswith("copilotd/")]
    services = [file for file in ours if file.service]
    protoc(f"--descriptor_set_in={image}", f"--python_out={out}", *(file.name for file in ours))
    protoc(f"--descriptor_set_in={image}", f"--grpc_python_out={out}", *(file.name for file in services))
    write_stubs("main", files, ours, out)
    write_stubs("grpc", files, services, out)
    write_exports(ours, out)


def protoc(*args: str) -> None:
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *args], cwd=PROTO, check=True)


def without_annotations(image: FileDescriptorSet) -> list[FileDescriptorProto]:
    """Drops the custom options, which only the daemon reads, and the files that define them.

    A copy of buf.validate would collide with an application's own protovalidate, both as a module and in protobuf's
    process-wide pool of descriptors.
    """
    image.DiscardUnknownFields()
    files = [file for file in image.file if not file.name.startswith(ANNOTATIONS)]
    for file in files:
        file.dependency[:] = [name for name in file.dependency if not name.startswith(ANNOTATIONS)]
    return files


def write_stubs(entry: str, files: list[FileDescriptorProto], wanted: list[FileDescriptorProto], out: Path) -> None:
    """Runs mypy-protobuf as protoc would. An isolated build need not have the plugin's script on its PATH."""
    request = CodeGeneratorRequest(proto_file=files, file_to_generate=[file.name for file in wanted], parameter="quiet")
    command = [sys.executable, "-c", f"from mypy_protobuf.main import {entry}; {entry}()"]
    reply = subprocess.run(command, input=request.SerializeToString(), stdout=subprocess.PIPE, check=True).stdout
    for stub in CodeGeneratorResponse.FromString(reply).file:
        (out / stub.name).write_text(stub.content, "utf-8")


def write_exports(files: list[FileDescriptorProto], out: Path) -> None:
    """Lets a name be imported from its protobuf package, whichever file declares it."""
    exports: dict[Path, list[str]] = {out / "copilotd" / name: [] for name in GENERATED}
    for file in files:
        path = out / file.name
        names = [message.name for message in file.message_type] + [enum.name for enum in file.enum_type]
        names += [value.name for enum in file.enum_type for value in enum.value]
        lines = exports.setdefault(path.parent, [])
        lines += import_line(f"{path.stem}_pb2", names)
        lines += import_line(f"{path.stem}_pb2_grpc", [f"{service.name}Stub" for service in file.service])
    for directory, lines in exports.items():
        (directory / "__init__.py").write_text("".join(["# Generated by hatch_build.py.\n", *lines]), "utf-8")


def import_line(module: str, names: list[str]) -> list[str]:
    return [f"from .{module} import {', '.join(f'{name} as {name}' for name in names)}\n"] if names else []


if __name__ == "__main__":
    generate()
