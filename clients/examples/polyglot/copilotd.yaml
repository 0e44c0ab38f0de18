# The file holds no secret, only each token's hash. ./configure fills them in.
tenants:
  shop:
    principals:
      - {name: prompter, token_sha256: "PROMPTER_HASH", roles: [operator]}
      - {name: worker, token_sha256: "WORKER_HASH", roles: [handler]}
      - {name: approver, token_sha256: "APPROVER_HASH", roles: [approver]}
