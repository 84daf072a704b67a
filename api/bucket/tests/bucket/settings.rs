//! Which buckets a host accepts. No test here sends a request to a server.

use std::fs;

use caisson_bucket::Bucket;

const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "secret")];

#[tokio::test]
async fn a_bucket_serves_one_fleet_and_a_used_catalog_takes_no_new_one() {
    let folder = tempfile::tempdir().unwrap();
    let (url, marker) =
        (format!("file://{}", folder.path().display()), folder.path().join("caisson-fleet"));
    let check = async |fleet, is_used| Bucket::open(&url).unwrap().check(fleet, is_used).await;
    let refusal = async |fleet, is_used| check(fleet, is_used).await.unwrap_err().to_string();
    assert!(refusal("ours", true).await.contains(&url) && !marker.exists());
    check("ours", false).await.unwrap();
    assert!(refusal("theirs", false).await.contains("another database"));
    assert_eq!(fs::read_to_string(&marker).unwrap(), "caisson bucket, format 1\nours\n");
    check("ours", true).await.unwrap();
    for (text, said) in [("caisson bucket, format 2\n", "upgrade caisson"), ("", "damaged")] {
        fs::write(&marker, text).unwrap();
        assert!(refusal("ours", false).await.contains(said));
        assert_eq!(fs::read_to_string(&marker).unwrap(), text);
    }
    let absent = format!("{url}/absent");
    assert!(Bucket::open(&absent).unwrap_err().to_string().contains(&absent));
}

#[test]
fn the_address_is_that_of_the_endpoint_or_of_the_region() {
    for (variable, host, port) in [
        (("AWS_REGION", "eu-west-1"), "s3.eu-west-1.amazonaws.com", 443),
        (("AWS_ENDPOINT_URL", "https://store.test"), "store.test", 443),
        (("AWS_ENDPOINT_URL_S3", "https://[::1]:9000/"), "::1", 9000),
    ] {
        let bucket = Bucket::open_with("s3://layers", KEYS.into_iter().chain([variable])).unwrap();
        assert_eq!(bucket.address(), Some((host.into(), port)));
    }
}

#[test]
fn bad_settings_are_refused_with_what_to_set() {
    for url in ["", "layers", "s3://", "s3://user:hidden@layers", "file://relative", "gs://layers"]
    {
        let refusal = Bucket::open_with(url, KEYS).unwrap_err().to_string();
        assert!(refusal.contains("s3://BUCKET/PREFIX") && !refusal.contains("hidden"), "{refusal}");
    }
    for (endpoint, said) in [
        ("localhost:9000", "http or https"),
        ("http://localhost:9000", "AWS_ALLOW_HTTP"),
        ("https://localhost:9000", "AWS_ACCESS_KEY_ID"),
    ] {
        let refusal =
            Bucket::open_with("s3://layers", [("AWS_ENDPOINT_URL", endpoint)]).unwrap_err();
        assert!(refusal.to_string().contains(said), "{refusal}");
    }
}
