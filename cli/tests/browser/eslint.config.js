import js from '@eslint/js';
import globals from 'globals';

export default [
  js.configs.recommended,
  { files: ['gateway/**/*.js'], languageOptions: { globals: globals.browser } },
  // The tests run some functions in the page.
  { files: ['cli/**/*.js'], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
