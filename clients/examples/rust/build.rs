fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=../../../proto");
    tonic_prost_build::configure()
        .build_server(false)
        .compile_protos(&["copilotd/v1/session_service.proto"], &["../../../proto"])
}
