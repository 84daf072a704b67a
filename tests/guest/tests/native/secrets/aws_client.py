"""Uses S3 with boto3, as any program would. The gateway holds the keys."""

import os
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import ClientError

s3 = boto3.client("s3", config=Config(signature_version="s3v4"))
in_parts = TransferConfig(multipart_threshold=5 << 20, multipart_chunksize=5 << 20)
key = "boto/a b+ü.bin"

Path("/tmp/big").write_bytes(os.urandom(11 << 20))
s3.upload_file("/tmp/big", "caisson", key, Config=in_parts)
assert s3.head_object(Bucket="caisson", Key=key)["ETag"].endswith('-3"')
s3.download_file("caisson", key, "/tmp/back", Config=in_parts)
assert Path("/tmp/back").read_bytes() == Path("/tmp/big").read_bytes()
s3.put_object(Bucket="caisson", Key="boto/ü 1", Body=b"small", Metadata={"by": "a  guest"})
s3.copy_object(Bucket="caisson", Key="boto/copy", CopySource={"Bucket": "caisson", "Key": "boto/ü 1"})
assert s3.get_object(Bucket="caisson", Key="boto/copy")["Body"].read() == b"small"
listed = s3.list_objects_v2(Bucket="caisson", Prefix="boto/")["Contents"]
assert sorted(item["Key"] for item in listed) == [key, "boto/copy", "boto/ü 1"], listed


def denied(call: Callable[[], object]) -> None:
    try:
        call()
    except ClientError as error:
        print(error.response["ResponseMetadata"]["HTTPHeaders"]["caisson-denied"])
    except urllib.error.HTTPError as error:
        print(error.headers["caisson-denied"])


theirs = {"Bucket": "theirs", "Key": "plans"}
part = {"Bucket": "caisson", "Key": "parts"}
upload = s3.create_multipart_upload(**part)["UploadId"]
denied(lambda: s3.get_object(**theirs))
denied(lambda: s3.copy_object(Bucket="caisson", Key="taken", CopySource=theirs))
denied(lambda: s3.upload_part_copy(**part, UploadId=upload, PartNumber=1, CopySource=theirs))
denied(lambda: s3.put_object(Bucket="caisson", Key="open", Body=b"", ACL="public-read"))
denied(lambda: urllib.request.urlopen(s3.generate_presigned_url("get_object", part)))
