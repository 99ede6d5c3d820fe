"""The real AWS provider against moto. The addresses that moto invents are never contacted.

Each run of the provider costs seconds, so one cluster goes through its whole life in a single test.
"""

import os
import subprocess
import sys
import time
from dataclasses import replace

import boto3
import psutil
import pytest
from botocore.config import Config
from botocore.exceptions import EndpointConnectionError

from controller.clients import tofu_plugins
from controller.clients.tools import tool
from controller.errors import TemporaryError
from controller.planning.tasks import Action, Done, Survey
from schemas.record import Published
from stacks import aws
from tests.support.paths import CACHE
from tests.support.stack_jobs import Driver
from tests.support.stack_network import loopback_only
from tests.support.stack_records import node, record

pytestmark = pytest.mark.slow
ENDPOINT = "http://127.0.0.1:5000"
SECRET = {"accesskey": "AKIAMARKERMARKER0000", "secretkey": "marker-secret-key"}
REGION, SECOND_REGION = "eu-central-1", "eu-west-1"


def client(service, region=REGION):
    config = Config(proxies={}, retries={"max_attempts": 0})
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return boto3.client(service, region, endpoint_url=ENDPOINT, config=config, **keys)


@pytest.fixture
def moto(monkeypatch):
    tofu_plugins.install(aws.CLOUD.plugin, tool("tofu", CACHE), CACHE, None)
    monkeypatch.setenv("AWS_ENDPOINT_URL", ENDPOINT)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with loopback_only():
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "5000"]
        # With this, moto checks instance types as the real service does.
        environment = os.environ | {"MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION": "true"}
        server = subprocess.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            while server.poll() is None:
                try:
                    client("ec2").describe_vpcs()
                    break
                except EndpointConnectionError:
                    time.sleep(0.2)
            yield
        finally:
            server.kill()
            server.wait()


def instances(region=REGION):
    found = client("ec2", region).describe_instances()["Reservations"]
    alive = [each for group in found for each in group["Instances"] if each["State"]["Name"] != "terminated"]
    named = {next(tag["Value"] for tag in each["Tags"] if tag["Key"] == "Name"): each for each in alive}
    assert len(named) == len(alive), "a machine was made twice"
    return named


def account():
    """The ids of everything, tagged or not."""
    listings = [
        ("describe_vpcs", "Vpcs", "VpcId"),
        ("describe_subnets", "Subnets", "SubnetId"),
        ("describe_internet_gateways", "InternetGateways", "InternetGatewayId"),
        ("describe_route_tables", "RouteTables", "RouteTableId"),
        ("describe_security_groups", "SecurityGroups", "GroupId"),
        ("describe_key_pairs", "KeyPairs", "KeyPairId"),
        ("describe_volumes", "Volumes", "VolumeId"),
    ]
    ids = set()
    for region in (REGION, SECOND_REGION):
        ec2 = client("ec2", region)
        ids |= {item[key] for call, items, key in listings for item in getattr(ec2, call)()[items]}
        ids |= {each["InstanceId"] for each in instances(region).values()}
    return ids


def launch(image, cluster, name):
    tags = {"Name": name, "keelwright-cluster": cluster, "keelwright-provider": "aws"}
    tagged = [
        {"ResourceType": "instance", "Tags": [{"Key": key, "Value": text} for key, text in tags.items()]}
    ]
    made = client("ec2").run_instances(
        ImageId=image, InstanceType="t3.small", MinCount=1, MaxCount=1, TagSpecifications=tagged
    )
    return made["Instances"][0]["InstanceId"]


def dns_records(zone):
    listed = client("route53").list_resource_record_sets(HostedZoneId=zone)["ResourceRecordSets"]
    return {
        each["Name"]: sorted(value["Value"] for value in each["ResourceRecords"])
        for each in listed
        if each["Type"] in ("A", "TXT")
    }


def kill_tofu():
    for process in psutil.Process().children(recursive=True):
        if process.name().startswith(("tofu", "terraform-provider")):
            process.kill()


def test_a_cluster_from_creation_to_an_empty_account(moto, tmp_path):
    image = client("ec2").describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
    second_image = client("ec2", SECOND_REGION).describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
    launch(image, "other-11111", "other-11111-a")
    zone = client("route53").create_hosted_zone(Name="example.test", CallerReference="1")["HostedZone"]["Id"]
    theirs = {
        "Name": "taken.example.test",
        "Type": "A",
        "TTL": 5,
        "ResourceRecords": [{"Value": "192.0.2.9"}],
    }
    client("route53").change_resource_record_sets(
        HostedZoneId=zone, ChangeBatch={"Changes": [{"Action": "CREATE", "ResourceRecordSet": theirs}]}
    )
    others, their_records = account(), dns_records(zone)
    driver = Driver(tmp_path, record("aws"), SECRET)

    # Create. A machine that the cloud refuses fails alone, though it holds up all disk attachments.
    outcomes = driver.create(
        node("a", "aws", 0, "control", image=image, zone="eu-central-1c"),
        node("b", "aws", 1, image=image, disk_gb=50),
        node("typo", "aws", 1, image=image, server_type="t3.enormous"),
    )
    assert outcomes["typo"].permanent and "t3.enormous" in outcomes["typo"].message
    driver.change(nodes=driver.record.nodes[:2])
    first = instances()
    assert first.keys() == {"other-11111-a", "demo-x7q2m-a", "demo-x7q2m-b"}
    worker = first["demo-x7q2m-b"]
    (disk,) = [
        each["Ebs"]["VolumeId"] for each in worker["BlockDeviceMappings"] if each["DeviceName"] == "/dev/sdf"
    ]
    assert outcomes["b"].endpoint.address == worker["PublicIpAddress"]
    assert outcomes["b"].endpoint.data_device.endswith(disk.replace("-", ""))
    assert first["demo-x7q2m-a"]["Placement"]["AvailabilityZone"] == "eu-central-1c"
    assert worker["MetadataOptions"]["HttpTokens"] == "required"
    assert client("ec2").describe_volumes(VolumeIds=[disk])["Volumes"][0]["Encrypted"]
    assert SECRET["secretkey"].encode() not in driver.state

    # Another credential changes nothing.
    driver.secret = SECRET | {"secretkey": "rotated-secret-key"}
    assert driver.update() == Done()
    assert "Plan: 0 to add, 0 to change, 0 to destroy." in driver.lines

    # Grow into a second region; OpenTofu is killed halfway, and all state is lost.
    names = Published("aws", "example.test", ("taken", "www"), ("192.0.2.1", "192.0.2.2"))
    driver.change(names={"lb": names})
    c = node("c", "aws", 2, image=second_image, region=SECOND_REGION, disk_gb=50)
    driver.on_line = lambda line: 'machine["c"]: Still creating' in line and kill_tofu()
    with pytest.raises(TemporaryError, match="cut short"):
        driver.create(c)
    driver.on_line = lambda line: None
    made = account()
    assert instances(SECOND_REGION).keys() == {"demo-x7q2m-c"}
    driver.state = None
    outcomes = driver.apply((Action.CREATE, "c"), (Action.UPDATE_STACK, "aws"), attempt=2)
    assert outcomes["c"].endpoint.address == instances(SECOND_REGION)["demo-x7q2m-c"]["PublicIpAddress"]
    assert account() == made
    assert outcomes["aws"].permanent and "taken.example.test is taken" in outcomes["aws"].message
    assert dns_records(zone) == their_records | {
        "www.example.test.": ["192.0.2.1", "192.0.2.2"],
        "_keelwright.www.example.test.": ['"keelwright-cluster=demo-x7q2m"'],
    }
    driver.change(names={"lb": replace(names, hostnames=("www",))})

    # Shrink by one named node, while another's machine has gone.
    client("ec2").terminate_instances(InstanceIds=[first["demo-x7q2m-a"]["InstanceId"]])
    driver.change_node("b", holds_data=True)
    assert driver.apply((Action.DELETE, "b")) == {"b": Done()}
    assert driver.surveys == [Survey("aws", vanished=frozenset({"a"}))]
    driver.change_node("a", vanished=True)
    assert instances().keys() == {"other-11111-a"}
    assert disk in account()

    stray = launch(image, "demo-x7q2m", "demo-x7q2m-unknown")
    pushed = driver.state
    moved = {
        "InstanceId": instances(SECOND_REGION)["demo-x7q2m-c"]["InstanceId"],
        "InstanceType": {"Value": "t3.large"},
    }
    client("ec2", SECOND_REGION).modify_instance_attribute(**moved)
    drift = ('aws_instance.machine["c"] has instance_type t3.large, not t3.medium',)
    assert driver.look() == Survey("aws", strays=(stray,), drift=drift)
    assert driver.state == pushed

    # Destroy, again with no state.
    driver.state = None
    assert set(driver.destroy().values()) == {Done()}
    assert instances().keys() == {"other-11111-a", "demo-x7q2m-unknown"}
    client("ec2").terminate_instances(InstanceIds=[stray])
    assert account() == others
    assert dns_records(zone) == their_records
