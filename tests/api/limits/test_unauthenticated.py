from watchbill import WatchbillError


def test_calls_with_no_valid_token_are_limited_and_lock_nobody_out(own_service):
    config = '[limits]\nunauthenticated_calls_per_second = 1\n[clusters.a]\ndriver = "dummy"'
    service = own_service(config=config)
    with service.client() as owner:
        for token, usual in (("wb_wrong", "TOKEN_INVALID"), ("", "TOKEN_MISSING")):
            with service.client(token=token) as stranger:
                reasons = [reason_for(stranger) for _ in range(40)]
            assert "RATE_LIMITED" in reasons
            assert set(reasons) <= {usual, "RATE_LIMITED"}
            with service.client(token=owner.create_token(usual, "read").token) as newcomer:
                assert [reason_for(owner), reason_for(newcomer)] == [None, None]


def reason_for(client):
    try:
        client.list_apps()
    except WatchbillError as error:
        return error.reason
