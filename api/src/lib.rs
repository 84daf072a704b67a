//! A sandbox for AI agents: microVMs behind a gateway that holds the credentials.
