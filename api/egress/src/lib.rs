//! The daemon's side of the gateway: the dialer and the certificate authority.
