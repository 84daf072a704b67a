//! Reads and changes the bucket behind the hosts' backs.

use std::collections::HashMap;
use std::process::Command;

use super::Fleet;

impl Fleet {
    /// The key of each object in the bucket.
    pub fn objects(&self) -> Vec<String> {
        let list = String::from_utf8(self.request("GET", "", &[])).unwrap();
        assert!(list.contains("<IsTruncated>false"), "{list}");
        let keys = list.split("<Key>").skip(1);
        keys.map(|rest| rest.split_once("</Key>").unwrap().0.into()).collect()
    }

    /// The key of the object that holds a layer.
    pub fn object_of(&self, layer: &str) -> String {
        let name = self.database.query(&format!("SELECT object FROM layers WHERE id = '{layer}'"));
        assert!(!name.is_empty(), "{layer} is not uploaded");
        self.objects().into_iter().find(|key| key.ends_with(&name)).unwrap()
    }

    /// An object's bytes.
    pub fn read_object(&self, key: &str) -> Vec<u8> {
        self.request("GET", key, &[])
    }

    /// Makes or replaces an object.
    pub fn write_object(&self, key: &str, content: &[u8]) {
        let file = format!("@{}", self.world.write("object", content).display());
        let kind = "content-type: application/octet-stream";
        self.request("PUT", key, &["--data-binary", &file, "-H", kind]);
    }

    /// Deletes an object.
    pub fn delete_object(&self, key: &str) {
        self.request("DELETE", key, &[]);
    }

    fn request(&self, method: &str, key: &str, more: &[&str]) -> Vec<u8> {
        let (url, aws) = (self.s3().url(), HashMap::<_, _>::from_iter(self.s3().variables()));
        let (bucket, _prefix) = url.trim_start_matches("s3://").split_once('/').unwrap();
        let mut curl = Command::new("curl");
        curl.args(["-qsSf", "--noproxy", "*", "-X", method]).args(more);
        curl.args(["--aws-sigv4", &format!("aws:amz:{}:s3", aws["AWS_REGION"]), "--user"]);
        curl.arg(format!("{}:{}", aws["AWS_ACCESS_KEY_ID"], aws["AWS_SECRET_ACCESS_KEY"]));
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        let ran = curl.arg(format!("http://{}/{bucket}/{key}", self.s3().address())).output();
        let ran = ran.unwrap();
        assert!(ran.status.success(), "{method} {key}: {}", String::from_utf8_lossy(&ran.stderr));
        ran.stdout
    }
}
