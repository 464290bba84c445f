"""Which model a request is for."""

from fastapi import Request

from paceline.supervisor.supervisor import Supervisor


def supervisor_of(request: Request) -> Supervisor:
    supervisor: Supervisor = request.app.state.supervisor
    return supervisor
