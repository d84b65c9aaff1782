"""How the operator reaches the API server: past a proxy, and to a cluster with older certificates."""

import ipaddress
import socket
from datetime import UTC, datetime, timedelta

import pytest
import trustme
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bulkheads_operator.sandbox import ApiServer
from bulkheads_operator.sandbox.ports import HOST
from tests.operator_.deployment import Site
from tests.support.waiting import wait_until

SERVER_NAME = "api.older.invalid"


def issue_without_key_identifiers(directory):
    """Write a CA, and a server's certificate and key, as older EKS clusters have them."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_name, name = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("kubernetes", "kube-apiserver"))
    hosts = x509.SubjectAlternativeName(
        [x509.DNSName(SERVER_NAME), x509.IPAddress(ipaddress.ip_address(HOST))]
    )
    now, day, pem = datetime.now(UTC), timedelta(days=1), serialization.Encoding.PEM
    subjects = {
        "ca.crt": (ca_name, ca_key, x509.BasicConstraints(ca=True, path_length=None)),
        "serving.crt": (name, key, hosts),
    }
    for file, (subject, own_key, extension) in subjects.items():
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            ca_name, subject, own_key.public_key(), serial, now - day, now + day
        )
        certificate = builder.add_extension(extension, critical=True).sign(ca_key, hashes.SHA256())
        (directory / file).write_bytes(certificate.public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (directory / "serving.key").write_bytes(private)


def kubeconfig_with(site, name, **cluster):
    config = yaml.safe_load(site.api_server.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= {field.replace("_", "-"): value for field, value in cluster.items()}
    (site.directory / name).write_text(yaml.safe_dump(config))
    return site.directory / name


def assert_that_its_watch_works(site, operator):
    """Without the watch, only the list every 10 s would find each edit."""
    site.apply(maxParallelization=1)
    for size in (2, 3):
        site.patch(maxParallelization=size, wait=False)
        wait_until(lambda: site.pool().status.max_parallelization == size, 5, operator.process.log)  # noqa: B023


def test_no_proxy_exempts_the_watch_too(site):
    with socket.create_server((HOST, 0)) as proxy:
        url = f"http://{HOST}:{proxy.getsockname()[1]}"
        variables = {"HTTPS_PROXY": url, "NO_PROXY": "localhost,127.0.0.0/8"}
        operator = site.start_operator(
            env=variables | {name.lower(): value for name, value in variables.items()}
        )
        assert_that_its_watch_works(site, operator)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.long
def test_certificates_without_key_identifiers_are_taken_and_still_verified(redis_server, tmp_path):
    with ApiServer(tmp_path / "api") as api:
        api.process.kill()
        issue_without_key_identifiers(api.directory)
        api.process.start()
        with Site(api, "default", redis_server, tmp_path) as site:
            trustme.CA().cert_pem.write_to_path(tmp_path / "other.crt")
            impostors = {
                "unable to get local issuer": {"certificate_authority": str(tmp_path / "other.crt")},
                "mismatch": {"tls_server_name": "another.invalid"},
            }
            for number, (complaint, cluster) in enumerate(impostors.items()):
                refuser = site.start_operator(kubeconfig=kubeconfig_with(site, f"bad-{number}", **cluster))
                wait_until(lambda: complaint in refuser.process.log(), 45, refuser.process.log)  # noqa: B023
                assert refuser.get("/readyz")[0] == 503

            # The certificate does not name localhost.
            cluster = {"server": f"https://localhost:{api.port}", "tls_server_name": SERVER_NAME}
            operator = site.start_operator(kubeconfig=kubeconfig_with(site, "good", **cluster))
            assert_that_its_watch_works(site, operator.wait_ready())
