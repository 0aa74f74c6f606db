// Chats, saved in the browser's database.
//
// A chat is a tree of messages: an edit or a retry adds a sibling, and replaces nothing. Each
// message is a record of its own, so two tabs on one chat add to it without undoing each other.

const settled = (request) => new Promise((resolve, reject) => {
  request.onsuccess = request.oncomplete = () => resolve(request.result);
  request.onerror = request.onabort = () => {
    reject(new Error(`This browser cannot keep the chats: ${request.error?.message}`));
  };
});

const opening = indexedDB.open('lode', 1);
opening.onupgradeneeded = () => {
  opening.result.createObjectStore('chats', {keyPath: 'id'});
  opening.result.createObjectStore('messages', {keyPath: ['chat', 'id']});
};
const database = settled(opening);

const read = async (store) => (await database).transaction(store).objectStore(store);

async function write(change) {
  const transaction = (await database).transaction(['chats', 'messages'], 'readwrite');
  change(transaction.objectStore('chats'), transaction.objectStore('messages'));
  await settled(transaction);
}

/** An array sorts after every string. */
const messagesOf = (chat) => IDBKeyRange.bound([chat], [chat, []]);

/** Later ones sort later. */
const newId = () => Date.now().toString(36) + Math.random().toString(36).slice(2, 8);

/** The id and title of every chat, the one changed last first. */
export async function listChats() {
  const chats = await settled((await read('chats')).getAll());
  return chats.sort((a, b) => b.changed - a.changed);
}

export function deleteChat(id) {
  return write((chats, messages) => {
    chats.delete(id);
    messages.delete(messagesOf(id));
  });
}

export class Chat {
  id = newId();
  #messages = new Map();  // by id, the oldest first
  #last = null;           // the id of the message that ends the branch on show

  /** Null if there is no such chat. */
  static async load(id) {
    const saved = await settled((await read('chats')).get(id));
    if (!saved) return null;
    const chat = Object.assign(new Chat(), {id});
    for (const message of await settled((await read('messages')).getAll(messagesOf(id)))) {
      chat.#messages.set(message.id, message);
    }
    chat.#last = saved.last;
    return chat;
  }

  /** The messages on show, from the first. */
  get branch() {
    const branch = [];
    for (let id = this.#last; this.#messages.has(id); id = branch.at(-1).parent) {
      branch.push(this.#messages.get(id));
    }
    return branch.reverse();
  }

  /** The alternatives that follow a message, or with null those that begin the chat. */
  after(parent) {
    return [...this.#messages.values()].filter((message) => message.parent === parent);
  }

  /** Adds a message after the one with the id `parent`, and ends the branch with it. */
  add(parent, role, content) {
    const message = {chat: this.id, id: newId(), parent, role, content};
    this.#messages.set(message.id, message);
    this.#last = message.id;
    return message;
  }

  /** Turns to the newest branch through this message. */
  turnTo(message) {
    for (let next = message; next; next = this.after(next.id).at(-1)) this.#last = next.id;
  }

  /** Saves which branch is on show, and these messages. */
  save(...changed) {
    const title = this.branch[0].content.trim().slice(0, 100) || 'Image';
    return write((chats, messages) => {
      chats.put({id: this.id, title, last: this.#last, changed: Date.now()});
      for (const message of changed) messages.put(message);
    });
  }
}
