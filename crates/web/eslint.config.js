import js from '@eslint/js';
import globals from 'globals';

// Users' text must stay text, so nothing may set markup.
const markup = ['innerHTML', 'outerHTML', 'insertAdjacentHTML'].map(property => ({ property }));

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: ['error', 'smart'],
      'no-eval': 'error',
      'no-restricted-properties': ['error', ...markup],
      'prefer-const': ['error', { destructuring: 'all' }],
    },
  },
];
