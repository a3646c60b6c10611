use gimbal_security::ClientTls;

use crate::{Error, ErrorKind, Result};

/// Whose certificates a client trusts. A broker's must also name the host or IP that is dialled.
#[derive(Clone, Debug)]
pub struct Tls(pub(crate) ClientTls);

impl Tls {
    /// Trusts the authorities that the operating system does.
    pub fn system_roots() -> Self {
        Self(ClientTls::system_roots())
    }

    /// Trusts only the certificates in this PEM text, and those that they have signed.
    pub fn with_authority(pem: impl AsRef<[u8]>) -> Result<Self> {
        let tls = ClientTls::with_authority(pem.as_ref());
        tls.map(Self).map_err(|error| Error::new(ErrorKind::InvalidInput, error.to_string()))
    }
}
