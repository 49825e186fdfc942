// The sign-in form. The server sends it in place of the page, so a reload after signing in opens the requested view.

const form = document.querySelector("form");

/** Returns the reason why the server refused `credentials`, or undefined if it accepted them. */
async function signIn(credentials) {
  const request = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(credentials),
  };
  const response = await fetch("api/session", request).catch(() => {});
  if (!response) return "The server does not answer. Check that seareel serve is running.";
  if (response.ok) return undefined;
  return (await response.json().catch(() => ({}))).error ?? `The server answered ${response.status}.`;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const errorMessage = await signIn(Object.fromEntries(new FormData(form)));
  if (errorMessage) form.querySelector("[role=alert]").textContent = errorMessage;
  else location.reload();
});
