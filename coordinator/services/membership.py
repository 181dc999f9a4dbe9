"""Enrolment, renewal and the greeting."""

import time

import grpc

import fedmore
from coordinator.parts import Parts
from coordinator.services.access import Access
from coordinator.store.members import Caller, serial_of
from fedmore.identity import PEM, Role
from fedmore.messages import PROTOCOL
from fedmore.rpc import federation_pb2 as pb
from fedmore.rpc.federation_pb2_grpc import MembershipServicer


class MembershipService(MembershipServicer):
    def __init__(self, parts: Parts, access: Access) -> None:
        self._parts = parts
        self._access = access

    def Enrol(
        self, request: pb.CertificateRequest, context: grpc.ServicerContext
    ) -> pb.Certificate:
        with self._access.admit(context, *Role, invitation=True) as caller:
            return self._certify("joined", caller, request)

    def Renew(
        self, request: pb.CertificateRequest, context: grpc.ServicerContext
    ) -> pb.Certificate:
        with self._access.admit(context, *Role) as caller:
            return self._certify("renewed", caller, request)

    def Greet(self, request: pb.Empty, context: grpc.ServicerContext) -> pb.Welcome:
        with self._access.admit(context, *Role) as caller:
            seats = self._parts.presence.seats() if caller.role == Role.SITE else {}
            return pb.Welcome(
                version=fedmore.__version__,
                protocol=PROTOCOL,
                unix_time=time.time(),
                key_fingerprints={
                    site: seat.key_fingerprint
                    for site, seat in seats.items()
                    if site != caller.name
                },
            )

    def _certify(
        self, event: str, caller: Caller, request: pb.CertificateRequest
    ) -> pb.Certificate:
        home = self._parts.home
        certificate = home.authority.certify_request(
            request.pem, caller.name, caller.role, home.settings.certificate_life
        )
        home.members.certify(caller, certificate)
        self._parts.note(event, name=caller.name, role=caller.role, serial=serial_of(certificate))
        return pb.Certificate(pem=certificate.public_bytes(PEM))
