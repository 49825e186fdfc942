"""Routes for signing in and out. They are coroutines, because `Authenticator` belongs to the event loop."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from seareel.web.sessions import SESSION_SECONDS, Authenticator, get_client_address, get_cookie_name

router = APIRouter(tags=["sessions"])


class Credentials(BaseModel):
    """A person's name, and one of the archive's passwords."""

    model_config = ConfigDict(extra="forbid")

    name: Annotated[str, Field(max_length=200)]
    password: Annotated[str, Field(max_length=1000)]


@router.post("/session", status_code=204)
async def sign_in(request: Request, response: Response, credentials: Credentials) -> None:
    """Open a session, and set its cookie. A script can send HTTP Basic credentials with each request instead."""
    authenticator: Authenticator = request.state.authenticator
    user = authenticator.check_password(get_client_address(request), credentials.name, credentials.password)
    if not user:
        raise HTTPException(401, "this password is wrong; ask the archive's administrator for it")
    if not user.name:
        raise HTTPException(400, "name: it is blank; give your name, which signs your labels")
    token, is_secure = authenticator.open_session(user), request.url.scheme == "https"
    response.set_cookie(get_cookie_name(request), token, SESSION_SECONDS, secure=is_secure, httponly=True)


@router.delete("/session", status_code=204)
async def sign_out(request: Request, response: Response) -> None:
    """End the request's session, if it has one."""
    request.state.authenticator.close_session(request.cookies.get(get_cookie_name(request), ""))
    response.delete_cookie(get_cookie_name(request))
