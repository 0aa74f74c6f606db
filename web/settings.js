// The user's choices, which this browser keeps.
import {$} from './dom.js';

const STORE = 'lode.settings';
const DEFAULTS = {
  system: '',
  temperature: '',
  theme: '',
  thinking: true
};

export function settings() {
  return {...DEFAULTS, ...JSON.parse(localStorage.getItem(STORE))};
}

function apply() {
  document.documentElement.dataset.theme = settings().theme;
  $('#think').setAttribute('aria-pressed', settings().thinking);
}

function change(values) {
  localStorage.setItem(STORE, JSON.stringify({...settings(), ...values}));
  apply();
}

export function setUpSettings() {
  const dialog = $('#settings');
  const form = dialog.querySelector('form');
  $('#open-settings').onclick = () => {
    for (const field of form.querySelectorAll('[name]')) field.value = settings()[field.name];
    dialog.showModal();
  };
  form.querySelector('[data-closes]').onclick = () => dialog.close();
  form.onsubmit = () => change(Object.fromEntries(new FormData(form)));
  $('#think').onclick = () => change({thinking: !settings().thinking});
  addEventListener('storage', apply);
  apply();
}
