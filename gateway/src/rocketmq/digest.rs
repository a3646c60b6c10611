//! The checksum that a producer may give for a body, as it was sent.

use gimbal_proto::rocketmq::{Code, Digest, DigestType, Status};

use super::quirks;

pub fn verify(digest: &Digest, body: &[u8]) -> Result<(), Status> {
    let given = &digest.checksum;
    let matches = match DigestType::try_from(digest.r#type) {
        Ok(DigestType::Unspecified) if given.is_empty() => true,
        Ok(DigestType::Crc32) => {
            let crc = crc32fast::hash(body);
            // Clients write it in padded hex, unpadded hex or decimal.
            [16, 10].into_iter().any(|radix| u32::from_str_radix(given, radix) == Ok(crc))
        }
        Ok(DigestType::Md5) => given.eq_ignore_ascii_case(&format!("{:x}", md5::compute(body))),
        Ok(DigestType::Sha1) => given.eq_ignore_ascii_case(&quirks::body_digest(body).checksum),
        Ok(DigestType::Unspecified) | Err(_) => {
            let cause = "the body digest's type is unknown: use CRC32, MD5 or SHA1";
            return Err(Status::new(Code::NotImplemented, cause));
        }
    };
    matches.then_some(()).ok_or_else(|| {
        let cause = "the body does not match its digest: compute it over the body as it is sent";
        Status::new(Code::MessageCorrupted, cause)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_fits_its_own_body_only() {
        for (kind, checksum, body) in [
            (DigestType::Crc32, "06B9DF6F", "c"),
            (DigestType::Crc32, "6b9df6f", "c"),
            (DigestType::Crc32, "112844655", "c"),
            (DigestType::Md5, "900150983cd24fb0d6963f7d28e17f72", "abc"),
            (DigestType::Md5, "900150983CD24FB0D6963F7D28E17F72", "abc"),
            (DigestType::Sha1, "a9993e364706816aba3e25717850c26c9cd0d89d", "abc"),
            (DigestType::Sha1, "A9993E364706816ABA3E25717850C26C9CD0D89D", "abc"),
        ] {
            let digest = Digest { r#type: kind.into(), checksum: checksum.into() };
            assert_eq!(verify(&digest, body.as_bytes()), Ok(()), "{checksum}");
            assert_eq!(verify(&digest, b"other").unwrap_err().code, 40016, "{checksum}");
        }
        assert_eq!(verify(&Digest::default(), b"abc"), Ok(()));
        let unknown = Digest { r#type: 9, checksum: "0".into() };
        assert_eq!(verify(&unknown, b"abc").unwrap_err().code, 50100);
    }
}
