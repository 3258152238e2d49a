import httpx
import pytest
import requests
import sealane.httpx
import sealane.requests
from support import BUILT, Rig, unique


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("rig"))
    yield rig
    rig.stop()


@pytest.fixture(scope="session")
def api(rig):
    return rig.uvicorn("plain")


@pytest.fixture(scope="session")
def gateway(rig, api):
    return rig.gateway(api)


@pytest.fixture(scope="session")
def asgi(rig):
    return rig.uvicorn("added", cors_origins=["http://page.test"])


@pytest.fixture(scope="session")
def tower(rig):
    return rig.start(BUILT / "examples/layer", "127.0.0.1:0", "api.key", "shop.pub", unique())


@pytest.fixture(params=["gateway", "asgi"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def httpx_client(rig):
    def make(url, **options):
        return httpx.Client(base_url=url, transport=sealane.httpx.Transport(url, **rig.keys | options), timeout=60)

    return make


@pytest.fixture
def requests_session(rig):
    def make(url, **options):
        session = requests.Session()
        adapter = sealane.requests.Adapter(url, **rig.keys | options)
        session.mount("http://", adapter)
        session.mount("https://", adapter)
        return session

    return make


@pytest.fixture(params=["httpx_client", "requests_session"])
def connect(request):
    """Either library's client, for the calls in which they agree."""
    return request.getfixturevalue(request.param)
