use openssl::asn1::Asn1Time;
use openssl::bn::{BigNum, MsbOption};
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};

const HOST: &str = "localhost";
const VALID_DAYS: u32 = 3650;

/// A new key, and its certificate for `localhost` and 127.0.0.1.
pub struct SelfSigned {
    pub(crate) key: PKey<Private>,
    pub(crate) certificate: X509,
}

impl SelfSigned {
    pub fn generate() -> Self {
        generate().expect("OpenSSL offers P-256 and SHA-256")
    }

    /// The certificate, and the key.
    pub fn to_pem(&self) -> [Vec<u8>; 2] {
        [self.certificate.to_pem(), self.key.private_key_to_pem_pkcs8()]
            .map(|pem| pem.expect("what OpenSSL has made, it can write"))
    }
}

fn generate() -> Result<SelfSigned, ErrorStack> {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
    let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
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
    certificate.set_pubkey(&key)?;
    let context = certificate.x509v3_context(None, None);
    let names = SubjectAlternativeName::new().dns(HOST).ip("127.0.0.1").build(&context)?;
    certificate.append_extension(names)?;
    certificate.sign(&key, MessageDigest::sha256())?;
    Ok(SelfSigned { key, certificate: certificate.build() })
}
