// Starts the page, and shows what the address names: #monitor, #ID of a chat, or a new chat.
import {get} from './api.js';
import {abandon, setUpChat, showChat} from './chat.js';
import {$, element, icon, iconButton, notify} from './dom.js';
import * as format from './format.js';
import {deleteChat, listChats} from './history.js';
import {showMonitor} from './monitor.js';
import {setUpSettings} from './settings.js';

const place = () => location.hash.slice(1);

function markPlace() {
  for (const link of document.querySelectorAll('#sidebar a')) {
    link.setAttribute('aria-current', link.hash.slice(1) === place() && 'page');
  }
}

async function remove({id, title}) {
  if (!confirm(`Delete the chat "${title}"?`)) return;
  abandon(id);
  await deleteChat(id);
  await drawChats();
  $('#new-chat').focus();
  if (id === place()) location.replace('#');
}

let listed;

async function drawChats() {
  const chats = await listChats();
  const listing = JSON.stringify(chats.map(({id, title}) => [id, title]));
  if (listing !== listed) {  // A click on a link that is replaced would be lost.
    listed = listing;
    $('#chats').replaceChildren(...chats.map((chat) => {
      const link = element('a', {className: 'row', href: `#${chat.id}`}, chat.title);
      return element('li', {}, link, iconButton('delete', 'Delete chat', () => remove(chat)));
    }));
  }
  markPlace();
}

/** On a narrow screen, the sidebar lies over the page while it is open. */
function setMenu(open) {
  document.body.classList.toggle('menu', open);
  $('#open-menu').setAttribute('aria-expanded', open);
  $('main').inert = open;
  if (open) $('#new-chat').focus();
}

function setUpMenu() {
  $('#open-menu').onclick = () => setMenu(true);
  $('#scrim').onclick = () => setMenu(false);
  $('#sidebar').onclick = (event) => {
    if (event.target.closest('.row')) setMenu(false);
  };
  $('#sidebar').onkeydown = (event) => {
    if (event.key !== 'Escape' || !$('main').inert) return;
    event.stopPropagation();
    setMenu(false);
    $('#open-menu').focus();
  };
  matchMedia('(max-width: 48rem)').onchange = () => setMenu(false);
}

function showPlace() {
  const monitor = place() === 'monitor';
  $('#monitor').hidden = !monitor;
  $('#chat').hidden = monitor;
  markPlace();
  notify();
  return monitor ? showMonitor() : showChat(place());
}

async function describeModel() {
  const props = await get('props');
  document.title = `${props.model_alias} · Lode`;
  $('#model').textContent = props.model_alias;
  $('#context').textContent =
      `${format.number(props.default_generation_settings.n_ctx)} tokens of context`;
  $('#think').hidden = !props.chat_template.includes('enable_thinking');
  $('#attach').hidden = !props.modalities.vision;
}

addEventListener('unhandledrejection', (event) => notify(event.reason.message));
addEventListener('hashchange', showPlace);
addEventListener('focus', drawChats);  // Another tab may have changed them.

for (const node of document.querySelectorAll('[data-icon]')) node.prepend(icon(node.dataset.icon));
setUpSettings();
setUpMenu();
setUpChat((id, onShow) => {
  if (onShow && place() !== 'monitor') history.replaceState(null, '', `#${id}`);
  return drawChats();
});
showPlace();
drawChats();
describeModel();
