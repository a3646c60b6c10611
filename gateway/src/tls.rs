//! TLS, which several official clients use by default, accepting any certificate.
//!
//! Go names its whole list of addresses as the server (`10.0.0.1:8081;10.0.0.2:8081`). OpenSSL lets
//! that pass. rustls 0.23 refuses it and cannot be told otherwise.

use std::io;
use std::pin::Pin;

use openssl::asn1::Asn1Time;
use openssl::bn::{BigNum, MsbOption};
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{AlpnError, Ssl, SslAcceptor, SslMethod, select_next_proto};
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_openssl::SslStream;

const HOST: &str = "localhost";
const VALID_DAYS: u32 = 3650;
const ALPN_HTTP2: &[u8] = b"\x02h2";

#[derive(Clone)]
pub struct Tls(SslAcceptor);

impl Tls {
    pub fn self_signed() -> Self {
        Self(acceptor().expect("OpenSSL offers P-256 and SHA-256"))
    }

    pub async fn accept<S>(&self, socket: S) -> io::Result<SslStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let mut stream = SslStream::new(Ssl::new(self.0.context())?, socket)?;
        Pin::new(&mut stream).accept().await.map_err(io::Error::other)?;
        Ok(stream)
    }
}

fn acceptor() -> Result<SslAcceptor, ErrorStack> {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
    let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
    let certificate = certificate(&key)?;
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    acceptor.set_private_key(&key)?;
    acceptor.set_certificate(&certificate)?;
    acceptor.set_alpn_select_callback(|_, offered| {
        select_next_proto(ALPN_HTTP2, offered).ok_or(AlpnError::ALERT_FATAL)
    });
    Ok(acceptor.build())
}

fn certificate(key: &PKey<Private>) -> Result<X509, ErrorStack> {
    let mut name = X509Name::builder()?;
    name.append_entry_by_nid(Nid::COMMONNAME, HOST)?;
    let name = name.build();
    let mut serial = BigNum::new()?;
    serial.rand(127, MsbOption::ONE, false)?;

    let mut certificate = X509::builder()?;
    // Versions count from 0.
    certificate.set_version(2)?;
    certificate.set_serial_number(&*serial.to_asn1_integer()?)?;
    certificate.set_subject_name(&name)?;
    certificate.set_issuer_name(&name)?;
    certificate.set_not_before(&*Asn1Time::from_unix(0)?)?;
    certificate.set_not_after(&*Asn1Time::days_from_now(VALID_DAYS)?)?;
    certificate.set_pubkey(key)?;
    let context = certificate.x509v3_context(None, None);
    let names = SubjectAlternativeName::new().dns(HOST).build(&context)?;
    certificate.append_extension(names)?;
    certificate.sign(key, MessageDigest::sha256())?;
    Ok(certificate.build())
}

#[cfg(test)]
mod tests {
    use openssl::ssl::SslContext;

    use super::*;

    #[tokio::test]
    async fn a_list_of_addresses_passes_for_a_server_name() {
        let (near, far) = tokio::io::duplex(1 << 16);
        let context = SslContext::builder(SslMethod::tls_client()).unwrap().build();
        let mut ssl = Ssl::new(&context).unwrap();
        ssl.set_hostname("10.0.0.1:8081;10.0.0.2:8081").unwrap();
        ssl.set_alpn_protos(b"\x08grpc-exp\x02h2").unwrap();
        let (mut client, tls) = (SslStream::new(ssl, near).unwrap(), Tls::self_signed());
        let (connected, accepted) = tokio::join!(Pin::new(&mut client).connect(), tls.accept(far));
        connected.unwrap();
        assert_eq!(accepted.unwrap().ssl().selected_alpn_protocol(), Some(&b"h2"[..]));
    }
}
