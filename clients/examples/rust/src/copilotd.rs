//! The code that build.rs generates. The modules nest as the protobuf packages do.
#![allow(dead_code, clippy::all)]

pub mod v1 {
    tonic::include_proto!("copilotd.v1");
}

pub mod runtime {
    pub mod v1 {
        tonic::include_proto!("copilotd.runtime.v1");
    }
}
