//! Makes the usual tools trust the gateway's certificate authority.
