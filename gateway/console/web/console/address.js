// Where things are. All is relative, as a proxy may serve the gateway under a prefix.

export const SOCKET_PATH = `.${document.querySelector("meta[name=ttygate-socket]")?.getAttribute("content")}`;

/** The conversation that the page's address names, if any. */
export const addressed = () => new URLSearchParams(location.search).get("conversation") ?? "";

/** @param {string} id Empty for a new conversation, or a ticket's own. */
export const addressOf = (id) => (id ? `?${new URLSearchParams({ conversation: id })}` : location.pathname);
