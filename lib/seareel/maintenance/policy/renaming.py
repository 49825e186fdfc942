"""Keeps footage under the same retention policy when a correction moves it to another camera."""

from collections.abc import Iterator
from contextlib import contextmanager

from seareel.catalog.catalog import Catalog
from seareel.catalog.corrections import Correction
from seareel.catalog.retention_rows import PolicySettings, read_policies, update_policies
from seareel.core.errors import InputError
from seareel.maintenance.policy.application import recover_interrupted_run
from seareel.maintenance.policy.settings import resolve_policy, with_camera_settings


@contextmanager
def carry_camera_policy(catalog: Catalog, correction: Correction) -> Iterator[None]:
    """Wrap a correction, so that footage which moves to another camera stays under the same policy.

    Raise `InputError` if that camera exists and has another policy.
    """
    recover_interrupted_run(catalog)
    old_name, new_name, policies = correction.camera, correction.to_camera, read_policies(catalog)
    own_settings = policies.cameras.get(old_name)

    def is_in_use(name: str) -> bool:
        camera = catalog.cameras.get_camera(name)
        return bool(camera.name and not camera.renamed_to)

    def assign_settings(name: str, settings: PolicySettings | None) -> None:
        update_policies(catalog, lambda current: with_camera_settings(current, name, settings))

    is_different = resolve_policy(policies, old_name) != resolve_policy(policies, new_name)
    if is_different and is_in_use(new_name) and is_in_use(old_name):
        raise InputError(
            f"{new_name}: its retention policy differs from that of {old_name}, whose footage would come under it; "
            "give both the same with `seareel retention set --camera`, then run again"
        )
    is_inherited = own_settings != policies.cameras.get(new_name) and not is_in_use(new_name)
    if is_inherited:
        assign_settings(new_name, own_settings)
    try:
        yield
    finally:
        if is_inherited and not is_in_use(new_name):
            assign_settings(new_name, policies.cameras.get(new_name))
    if own_settings and old_name != new_name and not is_in_use(old_name):
        assign_settings(old_name, None)
