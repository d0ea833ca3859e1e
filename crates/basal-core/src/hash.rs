//! The hash that names a version.

/// Names one exact script and manifest.
pub fn code_hash(script: &str, manifest: &str) -> String {
    tagged_hash("basal-code-hash-v1", &[script, manifest])
}

/// Names the exact bytes of a library, or of a pack's file.
pub fn pin(bytes: &[u8]) -> String {
    format!("sha256:{:x}", <sha2::Sha256 as sha2::Digest>::digest(bytes))
}

/// BLAKE3, in hex, of the tag, a zero byte, and each part behind its length.
pub fn tagged_hash(tag: &str, parts: &[&str]) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(tag.as_bytes()).update(&[0]);
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
    }
    hasher.finalize().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_match_those_the_fleet_computes() {
        assert_eq!(
            code_hash("return 1;", "{}"),
            "588af2af937ea60307f1d594cf8f7e3d8b92ae237a51ee5b3d42045d76eefc53"
        );
        assert!(pin(b"abc").starts_with("sha256:ba7816bf8f01cfea414140de5dae2223"));
        let instance = tagged_hash("basal-instance-id-v1", &["dark-wake", "ALF"]);
        assert_eq!(&instance[..16], "d87dc8558dc3b3cf");
    }
}
