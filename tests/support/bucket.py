"""moto on loopback, standing in for an S3 bucket."""

import contextlib
import os
import uuid

import boto3
import pytest
from moto.server import ThreadedMotoServer

SECRET = "marker-bucket-secret"


class Bucket:
    """It does not exist until `create`."""

    def __init__(self):
        self.name = f"backups-{uuid.uuid4().hex}"
        self.url = f"s3://{self.name}/fleet"
        self.s3 = boto3.Session().client("s3")

    def create(self):
        self.s3.create_bucket(Bucket=self.name)

    def files(self):
        listed = self.s3.list_objects_v2(Bucket=self.name).get("Contents", ())
        return {
            each["Key"]: self.s3.get_object(Bucket=self.name, Key=each["Key"])["Body"].read()
            for each in listed
        }


@contextlib.contextmanager
def open_bucket():
    """Meanwhile, this process and its children know of no other AWS."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": ",".join(filter(None, ("127.0.0.1", os.environ.get("no_proxy")))),
    }
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                patch.delenv(name)
            for name, value in settings.items():
                patch.setenv(name, value)
            yield Bucket()
    finally:
        server.stop()
