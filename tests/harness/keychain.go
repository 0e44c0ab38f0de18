package harness

// NoKeychain is a value of --runtime-env. Host access lends a runtime the user's keychain, which on macOS no other HOME
// hides, so a test needs this if it calls methods that store or remove credentials.
const NoKeychain = "COPILOT_DISABLE_KEYTAR=1"
